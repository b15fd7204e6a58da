name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        architecture: [amd64, arm64]
    # Both are built on x86-64, as `./dev check-platforms` builds them.
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --privileged # mmdebstrap mounts things in the root that it makes for arm64
    timeout-minutes: 60
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: |
          git config --global --add safe.directory "$PWD"
          ./dev package ${{ matrix.architecture }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: |
            build-package/*.deb
            build-package/*.tar.gz
  try:
    needs: build
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, architecture: amd64, cpu: x86_64}
          - {runner: ubuntu-24.04-arm, architecture: arm64, cpu: aarch64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: ${{ matrix.architecture }}
      - run: |
          sudo apt-get update && sudo apt-get install -y ibverbs-utils
          mv roced-*-linux-${{ matrix.cpu }}.tar.gz roced.tar.gz
      - uses: ./
        with:
          tarball: roced.tar.gz
      - run: roce run --private --require-traffic -- scripts/run-pair ibv_rc_pingpong -g 0 -c
  publish:
    if: github.ref_type == 'tag'
    needs: try
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum -- *.deb *.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes -- *.deb *.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
