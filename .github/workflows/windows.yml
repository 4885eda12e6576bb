name: Windows

on:
  workflow_dispatch:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: windows-2022
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install WiX
        run: dotnet tool install --global wix --version 5.0.2
      - name: Build, test, install and try
        run: ./scripts/check-windows.ps1
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: windows
          path: |
            dist
            build/check-windows
            build/msvc-*/Testing/Temporary/LastTest.log
