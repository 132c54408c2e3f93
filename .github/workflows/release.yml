# Builds a wheel, a plain archive and npm packages for each platform. For a tag, it attaches them to a draft release.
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
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2022, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: 2_28
          args: --release --out dist
      - name: Install the wheel, run it, and pack its program
        run: |
          mkdir -p "$RUNNER_TEMP/out" "$RUNNER_TEMP/archive"
          python .ci/wheel_size.py dist/*.whl
          python -m pip install dist/*.whl
          cp dist/*.whl "$RUNNER_TEMP/out"
          cp LICENSE "$(python -c 'from lance_lake._process import binary; print(binary())')" "$RUNNER_TEMP/archive"
          cd "$RUNNER_TEMP"
          lake demo
          python -c 'import os, shutil, sys; shutil.make_archive("out/lake-" + os.environ["TARGET"], "zip" if sys.platform == "win32" else "gztar", "archive")'
      - uses: actions/setup-node@v4
        with:
          node-version: "20"
      - name: Pack the npm packages, install them and run them
        run: |
          npm install --ignore-scripts --no-package-lock --prefix packages/node
          node packages/node/pack.mjs "$RUNNER_TEMP/npm" "$(ls "$RUNNER_TEMP"/archive/lake*)"
          cd "$RUNNER_TEMP/npm"
          npm init --yes
          npm install ./*.tgz
          npx --no lake demo
          # Every platform makes the same main package, so only one hands it on.
          [[ "$TARGET" == x86_64-unknown-linux-gnu ]] || rm lance-lake-[0-9]*.tgz
          cp ./*.tgz "$RUNNER_TEMP/out"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: ${{ runner.temp }}/out/*

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY" --title "$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}
