# Builds and tests each variant, and another workspace under each Bazel. The remote cache is
# optional: docs/how-to/remote-cache.md has the variable and the environments that turn it on.
#
# A hosted runner promises 14 GB of disk, and as little as 7 GB of memory.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    name: ${{ matrix.device }} ${{ matrix.training }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # Only main may use the environment whose token writes to the cache.
    environment: ${{ github.event_name == 'push' && 'cache-write' || 'cache-read' }}
    strategy:
      fail-fast: false
      matrix:
        device: [cpu, cuda, nccl]
        training: [inference, training_apis, training]
        include:
          - device: everything
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # One torch and its compilers fit in 14 GB, unless every output is also kept in a disk cache.
      - name: Fit one variant on the runner
        if: matrix.device != 'everything'
        run: echo "build --disk_cache=" >> user.bazelrc

      # The tests bring more torches and tools, and some start a Bazel and compilers of their own.
      - name: Fit all tests on the runner
        if: matrix.device == 'everything'
        run: |
          sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift \
            /opt/hostedtoolcache/CodeQL
          df -h "$HOME"
          echo "test --local_test_jobs=HOST_RAM*.00015" >> user.bazelrc

      - name: Use the remote cache
        if: vars.BAZEL_REMOTE_CACHE != ''
        env:
          ADDRESS: ${{ vars.BAZEL_REMOTE_CACHE }}
          TOKEN: ${{ secrets.BAZEL_CACHE_TOKEN }}
          UPLOAD: ${{ github.event_name == 'push' }}
        run: |
          {
            echo "build --config=remote --remote_cache=$ADDRESS"
            echo "build --remote_upload_local_results=$UPLOAD"
            [ -z "$TOKEN" ] || echo "build '--remote_header=Authorization=Bearer $TOKEN'"
          } >> user.bazelrc

      - name: Test the variant, and build its wheel
        if: matrix.device != 'everything'
        env:
          DEVICE: ${{ matrix.device }}
          TRAINING: ${{ matrix.training }}
        run: |
          configs=("--config=$TRAINING")
          [ "$DEVICE" = cpu ] || configs+=("--config=$DEVICE")
          tools/bazel test "${configs[@]}" "//tests/runtime:variant_test_${DEVICE}_$TRAINING"
          tools/bazel build "${configs[@]}" --output_groups=+sizes //:wheel

      - uses: actions/upload-artifact@v4
        if: matrix.device != 'everything'
        with:
          name: sizes-${{ matrix.device }}-${{ matrix.training }}
          path: bazel-bin/wheel.sizes.json

      - name: Run the linters and all tests
        if: matrix.device == 'everything'
        run: .ci/run

  # As most users come: bazelisk, the central registry or WORKSPACE's downloads, and no launcher.
  downstream:
    name: Bazel ${{ matrix.bazel }} ${{ matrix.options }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {bazel: 7.7.1, options: --noenable_bzlmod}
          - {bazel: 7.7.1, options: --noenable_workspace}
          - {bazel: 8.x}
          - {bazel: 9.x}
          # A lock whose Python is not the default of rules_python.
          - {bazel: 9.x, options: "--@fatwood//config:torch=2.11.0"}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Test a CUDA extension, and analyse the clients of the runtime
        working-directory: tests/e2e/downstream
        env:
          OPTIONS: --@fatwood//config:cuda ${{ matrix.options }}
          USE_BAZEL_VERSION: ${{ matrix.bazel }}
        run: |
          read -ra options <<< "$OPTIONS"
          bazelisk test "${options[@]}" --test_output=errors //:ops_test
          bazelisk build "${options[@]}" --nobuild //...
