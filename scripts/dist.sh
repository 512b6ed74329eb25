#!/usr/bin/env bash
# Builds the archives and Debian packages into dist/. Run it with: make dist
set -euo pipefail
stage=dist/stage
rm -rf dist
mkdir -p "$stage"/{man,completions}

CGO_ENABLED=0 go build -trimpath -ldflags "$LDFLAGS" -o dist/muster ./cmd/muster
dist/muster man "$stage/man"
gzip -9n "$stage"/man/*
for shell in bash zsh fish; do
	dist/muster completion "$shell" >"$stage/completions/muster.$shell"
done
rm dist/muster
cp -R README.md docs deploy examples "$stage"
find "$stage/examples" -name __pycache__ -prune -exec rm -r {} +
mkdir -p "$stage/conf" "$stage/python/muster"
cp python/pyproject.toml "$stage/python"
cp python/muster/{*.py,py.typed} "$stage/python/muster"
cp conf/muster.{yaml,toml,json} "$stage/conf"

# A Debian version must start with a digit, which the name of an untagged commit may not.
case $VERSION in
v[0-9]*) export DEB_VERSION=${VERSION#v} ;;
*) export DEB_VERSION=0.0.0+${VERSION//-/.} ;;
esac

for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	os=${platform%/*} arch=${platform#*/}
	name=muster_${VERSION}_${os}_$arch
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags "$LDFLAGS" -o "$stage/muster" ./cmd/muster
	cp -R "$stage" "dist/$name"
	tar -C dist -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/$name"
	if [ "$os" = linux ]; then
		DEB_ARCH=$arch "$NFPM" package --config scripts/nfpm.yaml --packager deb --target dist/ >/dev/null
	fi
done
rm -r "$stage"
(cd dist && shasum -a 256 muster* >SHA256SUMS)
ls dist
