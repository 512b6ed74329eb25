# Settings for: muster VERB --config muster.yaml
# A flag beats MUSTER_<FLAG> in the environment, which beats this file. Each verb takes the keys that
# it has flags for. A relative path starts at this file's folder. Check with: muster config show

zk: zk1:2181,zk2:2181,zk3:2181
zk-root: /muster
session-timeout: 10s
# zk-auth-file: zk-auth

job: train
workers: 8
on-failure: restart-all
max-restarts: 10
join-timeout: 10m
grace: 30s

log-format: json
metadata:
  rack: r1
