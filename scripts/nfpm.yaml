name: muster
arch: ${DEB_ARCH}
version: ${DEB_VERSION}
version_schema: none
section: admin
maintainer: The Muster maintainers
homepage: https://github.com/muster/muster
description: Job master that survives the death of workers, masters and ZooKeeper servers
suggests: [zookeeper]
contents:
  - { src: dist/stage/muster, dst: /usr/bin/muster }
  - { src: dist/stage/man/*, dst: /usr/share/man/man1/ }
  - { src: dist/stage/completions/muster.bash, dst: /usr/share/bash-completion/completions/muster }
  - { src: dist/stage/completions/muster.zsh, dst: /usr/share/zsh/vendor-completions/_muster }
  - { src: dist/stage/completions/muster.fish, dst: /usr/share/fish/vendor_completions.d/muster.fish }
  - { src: dist/stage/deploy/*.service, dst: /lib/systemd/system/ }
  - { src: dist/stage/README.md, dst: /usr/share/doc/muster/README.md }
  - { src: dist/stage/docs, dst: /usr/share/doc/muster/docs, type: tree }
  - { src: dist/stage/deploy, dst: /usr/share/doc/muster/deploy, type: tree }
  - { src: dist/stage/examples, dst: /usr/share/doc/muster/examples, type: tree }
  - { src: dist/stage/conf, dst: /usr/share/doc/muster/conf, type: tree }
  - { src: dist/stage/python, dst: /usr/share/muster/python, type: tree }
  - { src: dist/stage/python/muster, dst: /usr/lib/python3/dist-packages/muster, type: tree }
  - { dst: /etc/muster, type: dir }
