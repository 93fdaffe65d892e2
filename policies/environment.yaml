# Host variables that every task gets. Any other needs an `env` grant. Credentials inside a URL are
# removed from these values. `*` in a name stands for any text.
#
# Absent on purpose: proxy variables, since egress needs none; the files through which CI steps
# steer later steps; addresses of agents and daemons; anything that moves a cache or a settings
# file, since those have their usual places inside; and options that load code, as NODE_OPTIONS.
harmless:
  # Where programs and their libraries are. Only PATH makes anything readable.
  - PATH
  - LD_LIBRARY_PATH
  - PKG_CONFIG_PATH
  - CMAKE_PREFIX_PATH
  - SHELL
  - USER
  - LOGNAME
  # Locale and time
  - LANG
  - LANGUAGE
  - LC_ALL
  - LC_COLLATE
  - LC_CTYPE
  - LC_MESSAGES
  - LC_MONETARY
  - LC_NUMERIC
  - LC_TIME
  - LOCALE_ARCHIVE
  - TZ
  - TZDIR
  - SOURCE_DATE_EPOCH
  # The terminal
  - TERM
  - COLORTERM
  - COLUMNS
  - LINES
  - NO_COLOR
  - FORCE_COLOR
  - CLICOLOR
  - CLICOLOR_FORCE
  # Tools turn their prompts off when they see it.
  - CI
  # Rust
  - RUSTUP_HOME
  - RUSTUP_TOOLCHAIN
  - RUSTUP_AUTO_INSTALL
  - RUST_BACKTRACE
  - RUSTFLAGS             # a build with other flags would redo all of `target`
  - RUSTDOCFLAGS
  - RUSTUP_DIST_SERVER
  - CARGO_ENCODED_RUSTFLAGS
  - CARGO_BUILD_RUSTFLAGS
  - CARGO_BUILD_TARGET
  - CARGO_PROFILE_*
  - CARGO_TARGET_*_LINKER
  - CARGO_TARGET_*_RUSTFLAGS
  - CARGO_REGISTRY_DEFAULT
  - CARGO_INCREMENTAL
  - CARGO_BUILD_JOBS
  - CARGO_TERM_COLOR
  - CARGO_REGISTRIES_*_INDEX
  - CARGO_REGISTRIES_*_PROTOCOL
  # Node
  - NODE_ENV
  - NODENV_VERSION
  - NVM_DIR
  - VOLTA_HOME
  - PNPM_HOME
  - NPM_CONFIG_REGISTRY
  - npm_config_registry
  - pnpm_config_registry
  - PNPM_CONFIG_REGISTRY
  - npm_config_before
  - npm_config_nodedir    # node-gyp would download the headers instead
  - NPM_CONFIG_NODEDIR
  - "*_config_minimum_release_age"
  - YARN_NPM_MINIMAL_AGE_GATE
  - YARN_NODE_LINKER
  - BUN_CONFIG_REGISTRY
  - JSR_URL
  - DENO_TLS_CA_STORE
  - PLAYWRIGHT_DOWNLOAD_HOST
  - PUPPETEER_EXECUTABLE_PATH
  - CHROME_BIN
  - YARN_REGISTRY
  - YARN_NPM_REGISTRY_SERVER
  - COREPACK_NPM_REGISTRY
  - COREPACK_INTEGRITY_KEYS
  - COREPACK_ENABLE_AUTO_PIN
  - COREPACK_ENABLE_DOWNLOAD_PROMPT
  # Python
  - PYENV_ROOT
  - PYENV_VERSION
  - VIRTUAL_ENV
  - CONDA_PREFIX
  - CONDA_DEFAULT_ENV
  - CONDA_CHANNELS
  - CONDA_CHANNEL_ALIAS
  - PYTHONUNBUFFERED
  - PYTHONDONTWRITEBYTECODE
  - PYTHONUTF8
  - PIP_INDEX_URL
  - PIP_EXTRA_INDEX_URL
  - PIP_FIND_LINKS
  - PIP_NO_INDEX
  - PIP_TRUSTED_HOST
  - PIP_DEFAULT_TIMEOUT
  - PIP_DISABLE_PIP_VERSION_CHECK
  - PIP_BREAK_SYSTEM_PACKAGES
  - UV_INDEX
  - UV_INDEX_URL
  - UV_DEFAULT_INDEX
  - UV_EXTRA_INDEX_URL
  - UV_NATIVE_TLS
  - UV_SYSTEM_CERTS
  - UV_PYTHON
  - UV_PYTHON_PREFERENCE
  - UV_PYTHON_INSTALL_MIRROR
  - UV_EXCLUDE_NEWER
  - UV_INDEX_STRATEGY
  - UV_RESOLUTION
  - UV_PRERELEASE
  - PIP_ONLY_BINARY
  - PIP_NO_BINARY
  - TOXENV
  # Go
  - GOROOT
  - GOFLAGS
  - GOTOOLCHAIN
  - GOPROXY               # a mirror, despite its name
  - GONOPROXY
  - GOPRIVATE
  - GOSUMDB
  - GONOSUMDB
  - GOINSECURE
  - GOOS
  - GOARCH
  - GOEXPERIMENT
  - CGO_ENABLED
  - CGO_*FLAGS
  # Ruby
  - GEM_HOME
  - GEM_PATH
  - RBENV_ROOT
  - RBENV_VERSION
  - BUNDLE_GEMFILE
  - BUNDLE_WITH
  - BUNDLE_WITHOUT
  - BUNDLE_MIRROR__*
  # .NET
  - DOTNET_ROOT
  - DOTNET_ROLL_FORWARD
  # Java
  - JAVA_HOME
  - MAVEN_HOME
  - GRADLE_HOME
  # C and C++
  - CC
  - CXX
  - AR
  - CFLAGS
  - CXXFLAGS
  - CPPFLAGS
  - LDFLAGS
  # Version managers for any language
  - ASDF_DIR
  - ASDF_DATA_DIR
  - ASDF_*_VERSION
  - MISE_ENV
  - MISE_*_VERSION

# Tools take any setting from a variable with one of these names. It is passed while its value is a
# yes or no, a small number or a version, unless its name is that of a credential. A task that is
# granted the registry of one of these profiles is told of that profile's others.
switches:
  rust: [CARGO_*, RUST_*, RUSTC_WRAPPER]
  node: [npm_config_*, NPM_CONFIG_*, COREPACK_*, NODE_OPTIONS, HUSKY]
  pnpm: [pnpm_config_*, PNPM_CONFIG_*]
  yarn: [YARN_*]
  bun: [BUN_*]
  deno: [DENO_*]
  browsers: [PLAYWRIGHT_*, PUPPETEER_*, CYPRESS_INSTALL_BINARY]
  python: [PIP_*, PYTHON*, POETRY_*, PDM_*, TOX_*]
  uv: [UV_*]
  maven: [MAVEN_OPTS, MAVEN_ARGS]
  gradle: [GRADLE_OPTS]
  ruby: [BUNDLE_*]
  php: [COMPOSER_*]
  dotnet: [DOTNET_*, NUGET_*]
  mise: [MISE_*]

# Passed too, and the certificates that they name are made readable.
certificates:
  - SSL_CERT_FILE
  - SSL_CERT_DIR
  - NIX_SSL_CERT_FILE
  - CURL_CA_BUNDLE
  - REQUESTS_CA_BUNDLE
  - AWS_CA_BUNDLE
  - GIT_SSL_CAINFO
  - CARGO_HTTP_CAINFO
  - NODE_EXTRA_CA_CERTS
  - NPM_CONFIG_CAFILE
  - npm_config_cafile
  - PIP_CERT
  - CONDA_SSL_VERIFY
  - DENO_CERT
  - BUNDLE_SSL_CA_CERT
  - COMPOSER_CAFILE
