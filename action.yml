name: Set up Roced
description: Puts Roced, an RDMA NIC made of software, on the PATH of a Linux job
inputs:
  tarball:
    description: The path or URL of a tarball. By default it comes from a release of this repository.
    default: ""
  version:
    description: That release's tag
    default: v0.1.0
runs:
  using: composite
  steps:
    - shell: bash
      env:
        TARBALL: ${{ inputs.tarball }}
        VERSION: ${{ inputs.version }}
        RELEASES: ${{ github.server_url }}/${{ github.action_repository || github.repository }}/releases/download
      run: |
        "$GITHUB_ACTION_PATH/packaging/set-up-job" "${TARBALL:-$RELEASES/$VERSION/roced-${VERSION#v}-linux-$(uname -m).tar.gz}"
