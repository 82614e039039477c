# Looks at what an idle `pulumi up` looks at on these hosts, and fails where that is not as trainup left it.
- hosts: all
  gather_subset: ["!all"]
  vars:
    folder: "{{ ansible_user_dir }}/.trainup/{{ stack }}/{{ inventory_hostname }}"
    serves: "{{ inventory_hostname == ansible_play_hosts_all[0] }}"
  tasks:
    - name: The jobs' Python is there
      stat: {path: "{{ job_python }}", get_checksum: false}
      register: found
      failed_when: not found.stat.exists
    - name: trainup's program is there
      stat: {path: "{{ folder }}/agent.pyz", checksum_algorithm: sha256}
      register: found
      failed_when: not found.stat.exists
    - name: The run has a record
      slurp: {src: "{{ folder }}/runs/sum/1/record.json"}
    - name: The share is declared
      when: serves
      command: grep -q "BEGIN trainup {{ stack }}" /etc/samba/smb.conf
    - name: Samba runs
      when: serves
      command: pgrep -x smbd
    - name: The share has its account
      when: serves
      become: true
      command: pdbedit --list
      register: found
      failed_when: "'trainup-' not in found.stdout"
    - name: The mount has its credentials
      when: not serves
      become: true
      find: {paths: /etc/trainup, get_checksum: true}
      register: found
      failed_when: not found.matched
    - name: The mount is in fstab
      when: not serves
      command: findmnt --fstab /data
    - name: The volume is mounted, and answers
      when: not serves
      command: mountpoint /data
