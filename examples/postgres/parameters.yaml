# Parameters that PostgreSQL takes up while it runs. A change reloads each member.
apiVersion: v1
kind: ConfigMap
metadata:
  name: postgres-settings
data:
  settings.conf: |
    work_mem = 4MB
    # A restore can reach any moment that is older than this.
    archive_timeout = 60s
---
# Parameters that it reads only when it starts. A change restarts the members one at a time, the primary last.
apiVersion: v1
kind: ConfigMap
metadata:
  name: postgres-startup
data:
  startup.conf: |
    shared_buffers = 32MB
    track_commit_timestamp = on
