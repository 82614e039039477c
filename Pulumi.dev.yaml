encryptionsalt: v1:yryAIi93JY0=:v1:z3cQD6ZyeZdMJvdM:NvKDN1NaXmlsOvpyBsZPUl9gWI3vcw==
config:
  trainup:target:
    kind: local
