name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  packages:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - name: The tag names the version
        run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Allow the user namespaces in which the tests run the image
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
      - name: Install Fluentd
        run: sudo apt-get install -y ruby-dev && sudo gem install --no-document fluentd --version 1.16.11
      - name: The tests that need Fluentd
        run: TAILFWD_FLUENTD=fluentd cargo test
      - run: sudo apt-get install -y rpm && packaging/build
      - name: Build the container image, and run it
        run: |
          packaging/image/build target/packages/*.tar.gz
          TAILFWD_IMAGE=$(echo "$PWD"/target/packages/*-image-*.tar) cargo test --test integration -- --ignored kubernetes::image::
          cd target/packages && sha256sum -- *-image-*.tar | tee -a SHA256SUMS-*
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.runner }}
          path: target/packages/

  release:
    needs: packages
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
