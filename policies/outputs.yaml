# Folders that toolchains fill. Authors list them in `agent.protected_paths` to stop edits by hand,
# so a declared task may still write them. An entry matches a folder of that name at any depth.
dirs:
  # Rust, Maven
  - target
  # Node: installed packages, package managers' stores, bundlers' and test runners' output
  - node_modules
  - .pnpm-store
  - dist
  - out
  - coverage
  - .next
  - .nuxt
  - .output
  - .svelte-kit
  - .astro
  - .angular
  - .turbo
  - .parcel-cache
  # Python
  - .venv
  - venv
  - __pycache__
  - .pytest_cache
  - .mypy_cache
  - .ruff_cache
  - .tox
  - .nox
  - htmlcov
  # Gradle, CMake, Meson, setuptools
  - build
  - .gradle
