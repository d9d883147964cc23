# A fail-fast sweep each night, against the last good ones.
name: Nightly
on:
  schedule:
    - cron: "17 2 * * *"
permissions:
  contents: read
concurrency: nightly
jobs:
  sweep:
    runs-on: self-hosted
    timeout-minutes: 720
    steps:
      - uses: actions/checkout@v4
      - uses: YOUR-ORG/infersweep@main
        with:
          recipes: recipes/
          cluster: cluster.yaml
          nightly: true
          runs: /shared/infersweep/nightly
          environment: /shared/infersweep/venv
