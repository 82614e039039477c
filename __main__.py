import trainup

trainup.main()
