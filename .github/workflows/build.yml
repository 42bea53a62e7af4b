name: build

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    container: debian:bookworm
    steps:
      - uses: actions/checkout@v4
      - run: tests/run -DOCTAVO_WERROR=ON
      - run: .ci/run-extended
        if: runner.arch == 'X64'

  # Static triplets, so that a wheel needs no additional DLL.
  vcpkg:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: macos-arm64, os: macos-15, triplet: arm64-osx, features: converter;tests;tools, onednn: 'OFF'}
          - {name: windows-x86_64, os: windows-2022, triplet: x64-windows-static-md, features: converter;onednn;tests;tools, onednn: 'ON'}
          - {name: windows-arm64, os: windows-11-arm, triplet: arm64-windows-static-md, features: converter;tests;tools, onednn: 'OFF'}
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    env:
      VCPKG_BINARY_SOURCES: clear;files,${{ github.workspace }}/build-cache,readwrite
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: microsoft/vcpkg
          path: build-vcpkg
      - uses: actions/cache@v4
        with:
          path: build-cache
          key: vcpkg-${{ matrix.triplet }}-${{ hashFiles('vcpkg.json', 'build-vcpkg/versions/baseline.json') }}
          restore-keys: vcpkg-${{ matrix.triplet }}-
      - run: brew install autoconf autoconf-archive automake libtool nasm
        if: runner.os == 'macOS'
      - run: >
          cmake -B build -DCMAKE_BUILD_TYPE=Release
          -DCMAKE_TOOLCHAIN_FILE=build-vcpkg/scripts/buildsystems/vcpkg.cmake
          -DVCPKG_TARGET_TRIPLET=${{ matrix.triplet }} -DVCPKG_MANIFEST_NO_DEFAULT_FEATURES=ON
          "-DVCPKG_MANIFEST_FEATURES=${{ matrix.features }}" -DOCTAVO_WITH_ONEDNN=${{ matrix.onednn }}
          -DOCTAVO_WITH_FFMPEG=OFF
      - run: cmake --build build --config Release --parallel 4
      - run: ctest --test-dir build --build-config Release --output-on-failure
      - uses: actions/setup-python@v5
        with:
          python-version: '3.12'
      # Against the packages that vcpkg has just installed. Without a build type, its debug libraries are found first.
      - name: Build the wheel, which contains the converter and the other tools
        run: >
          python -m pip wheel --no-deps --wheel-dir build-wheel .
          "-Ccmake.define.CMAKE_TOOLCHAIN_FILE=$GITHUB_WORKSPACE/build-vcpkg/scripts/buildsystems/vcpkg.cmake"
          "-Ccmake.define.VCPKG_INSTALLED_DIR=$GITHUB_WORKSPACE/build/vcpkg_installed"
          -Ccmake.define.VCPKG_MANIFEST_INSTALL=OFF -Ccmake.define.VCPKG_TARGET_TRIPLET=${{ matrix.triplet }}
          -Ccmake.define.OCTAVO_WITH_FFMPEG=OFF -Ccmake.define.OCTAVO_WITH_ONEDNN=OFF -Ccmake.define.CMAKE_BUILD_TYPE=Release
      - name: Add the notices, and an archive of the tools for those without Python
        run: |
          python -m pip install wheel
          python -m wheel unpack --dest build-unpacked build-wheel/*.whl
          package=$(echo build-unpacked/*)
          for notice in build/vcpkg_installed/${{ matrix.triplet }}/share/*/copyright; do
            printf '\n==== %s\n\n' "$(basename "$(dirname "$notice")")"
            cat "$notice"
          done >"$package/octavo/bin/THIRD_PARTY_NOTICES.txt"
          python -m pip install --no-deps --target build-nanobind nanobind vapoursynth
          for name in nanobind vapoursynth; do
            printf '\n==== %s\n\n' "$name"
            cat build-nanobind/"$name"-*.dist-info/licenses/*
          done >>"$package/octavo/bin/THIRD_PARTY_NOTICES.txt"
          mkdir dist
          python -m wheel pack --dest-dir dist "$package"
          cmake -E chdir "$package/octavo" cmake -E tar cf "../../../dist/${package##*/}-tools-${{ matrix.name }}.zip" --format=zip bin
      - name: Use the wheel
        run: |
          python -m pip install dist/*.whl
          octavo-convert runtime/demo/upscaler.onnx -o build/demo.octavo
          octavo-run build/demo.octavo runtime/demo/photo.png -o build/large.png
          python -c "import octavo; octavo.Model('build/demo.octavo')"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist

  # The Linux wheels and the six SDKs, as on a developer's machine.
  release:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    container: debian:bookworm
    steps:
      - run: apt-get update && apt-get install -y bzip2 ca-certificates curl git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: tests/run
      - run: runtime/package/release
      - run: tests/packaging/check-wheel
      - run: tests/packaging/check-archives
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist/octavo-*

  publish:
    needs: [linux, release, vcpkg]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum octavo-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." octavo-* SHA256SUMS
