# What each toolchain needs inside a sandbox.
#
# The keys of a profile:
#
#   markers, registries   files that show a project of this kind; the grants that download for it
#   on_path               a directory on PATH that counts as a marker
#   on_demand             nothing is looked for without a marker or a network
#   choices_above         version files in the directories above the workspace
#   settings_above        settings there
#   left_out              files that the task does not get, and is warned of
#   installs              directories that are readable when they exist
#   local_mirrors         variables that name such directories
#   settings              the user's files, which come through cleaned by credentials.yaml
#   system_settings       the machine's
#   workspace_settings    the workspace's, at any depth
#   root_settings         those at its root
#   logins                where `login@registry:TOOL` looks, beside the URLs in `settings` and in
#                         `mirror_variables`
#   private               files that are hidden
#   patches               generated `files` and variables to `set`, when a directory that it `needs`
#                         exists and `unless` a project's file has some line
#   offline, fallback     variables for a task that cannot download; for one without namespaces
#   moved_home            variables for a task whose home is at another path, with {home} for it
#   locks                 files that concurrent runs must share
#
# The keys of a cache:
#
#   path                  where the tool looks
#   lend                  a task that cannot download reads the user's in place
#   written               the tool writes there even offline, so such a project always gets its own
#   recorded              the tool records paths into it, so the user's is also readable where a
#                         variable has moved it
#   displaces             a variable that the cache takes over, and the list to which its value moves
#   seed                  how the user's is brought over: `only` some entries; `link` by name, or
#                         `link_at_depth` but for `copy`; the objects of `git` repositories by
#                         reference; `skip`; and copy the rest, or everything beside `copy_beside`.
#                         Not at all above `most` entries, and again when a `watch` directory changes.
#   set, offline, add     variables, and lines of settings, with {path} for the cache and {host} for
#                         the user's
#   user_site             the user's Python site, which the workspace's own points on to
#
# A path begins with `~` or with a variable of `dirs`. On the host the variable counts. Inside,
# caches and settings are always at the default place.
dirs:
  XDG_CACHE_HOME: ~/.cache
  XDG_CONFIG_HOME: ~/.config
  XDG_DATA_HOME: ~/.local/share
  CARGO_HOME: ~/.cargo
  RUSTUP_HOME: ~/.rustup
  NVM_DIR: ~/.nvm
  VOLTA_HOME: ~/.volta
  PNPM_HOME: $XDG_DATA_HOME/pnpm
  COREPACK_HOME: $XDG_CACHE_HOME/node/corepack
  NPM_CONFIG_USERCONFIG: ~/.npmrc
  npm_config_cache: ~/.npm
  PYENV_ROOT: ~/.pyenv
  PIP_CONFIG_FILE: $XDG_CONFIG_HOME/pip/pip.conf
  PIP_CACHE_DIR: $XDG_CACHE_HOME/pip
  UV_CONFIG_FILE: $XDG_CONFIG_HOME/uv/uv.toml
  UV_CACHE_DIR: $XDG_CACHE_HOME/uv
  UV_PYTHON_INSTALL_DIR: $XDG_DATA_HOME/uv/python
  CONDARC: ~/.condarc
  GOPATH: ~/go
  GOMODCACHE: $GOPATH/pkg/mod
  GOCACHE: $XDG_CACHE_HOME/go-build
  GRADLE_USER_HOME: ~/.gradle
  ASDF_DATA_DIR: ~/.asdf
  NETRC: ~/.netrc
  PNPM_CONFIG_HOME: $XDG_CONFIG_HOME/pnpm
  POETRY_CONFIG_DIR: $XDG_CONFIG_HOME/pypoetry
  BUN_INSTALL: ~/.bun
  DENO_DIR: $XDG_CACHE_HOME/deno
  RBENV_ROOT: ~/.rbenv
  BUNDLE_USER_CONFIG: ~/.bundle/config
  COMPOSER_HOME: $XDG_CONFIG_HOME/composer
  NUGET_PACKAGES: ~/.nuget/packages
  MISE_DATA_DIR: $XDG_DATA_HOME/mise
  MISE_CONFIG_DIR: $XDG_CONFIG_HOME/mise
  MISE_GLOBAL_CONFIG_FILE: $MISE_CONFIG_DIR/config.toml
  PRE_COMMIT_HOME: $XDG_CACHE_HOME/pre-commit
  PLAYWRIGHT_BROWSERS_PATH: $XDG_CACHE_HOME/ms-playwright
  PUPPETEER_CACHE_DIR: ~/.cache/puppeteer
  CYPRESS_CACHE_FOLDER: $XDG_CACHE_HOME/Cypress
  SE_CACHE_PATH: ~/.cache/selenium

profiles:
  - name: rust
    markers: [Cargo.toml]
    registries: [cargo]
    installs: [$RUSTUP_HOME]                  # `cargo` on PATH is only a proxy for what is here
    settings:
      - {path: $CARGO_HOME/config.toml, format: toml}
      - {path: $CARGO_HOME/config, format: toml}
    choices_above: [rust-toolchain.toml, rust-toolchain]
    settings_above: [{path: .cargo/config.toml, format: toml}]
    logins: [[$CARGO_HOME, cargo]]
    mirror_variables: [CARGO_REGISTRIES_*_INDEX]
    private: [$CARGO_HOME/credentials.toml, $CARGO_HOME/credentials]
    offline: {CARGO_NET_OFFLINE: "true"}      # or a crate with no lock file retries the index
    # Two runs that unpack into one cache must take the same locks.
    locks: [$CARGO_HOME/.package-cache, $CARGO_HOME/.package-cache-mutate]
    caches:
      - name: cargo-archives
        path: $CARGO_HOME/registry/cache
        lend: true
        seed: {link: ["*"], watch: [$CARGO_HOME/registry/cache]}
      - name: cargo-index
        path: $CARGO_HOME/registry/index
        lend: true
        seed: {watch: [$CARGO_HOME/registry/cache]}   # copied, since Cargo rewrites it in place
      - {name: cargo-sources, path: $CARGO_HOME/registry/src, written: true}
      - name: cargo-git
        path: $CARGO_HOME/git/db
        lend: true
        seed: {git: true, skip: [FETCH_HEAD, hooks], watch: [$CARGO_HOME/git/checkouts]}
      - {name: cargo-checkouts, path: $CARGO_HOME/git/checkouts, written: true}

  - name: node
    markers: [package.json]
    registries: [npm, pnpm, yarn, bun, deno]
    settings:
      - {path: $NPM_CONFIG_USERCONFIG, format: ini}
      - {path: $XDG_CONFIG_HOME/pnpm/rc, format: ini}
      - {path: ~/.yarnrc, format: ini}
      - {path: ~/.yarnrc.yml, format: yaml}
    logins: [[$NPM_CONFIG_USERCONFIG, npmrc], [$XDG_CONFIG_HOME/pnpm/rc, npmrc], [~/.yarnrc.yml, yarn]]
    choices_above: [.nvmrc, .node-version]
    mirror_variables: [NPM_CONFIG_REGISTRY, "*npm_config_registry", YARN_*REGISTRY*, COREPACK_NPM_REGISTRY]
    system_settings: [{path: /etc/npmrc, format: ini}, {path: /usr/etc/npmrc, format: ini},
                      {path: /usr/local/etc/npmrc, format: ini}]
    workspace_settings: [{path: .npmrc, format: ini}, {path: .yarnrc, format: ini},
                         {path: .yarnrc.yml, format: yaml}]
    caches:
      # Never lent: `npm pack` and `npx` write to it with no network.
      - name: npm
        path: $npm_config_cache/_cacache
        written: true
        # Its weekly look for a newer npm is noted beside the cache, so every run would make one.
        set: {npm_config_update_notifier: "false"}
        seed: {link: [content-v2], skip: [tmp], most: 20000, watch: [$npm_config_cache/_cacache/tmp]}
      # Unless told, pnpm makes a store in the project, the only place that it can hard-link from.
      - name: pnpm
        path: $PNPM_HOME/store
        written: true
        set: {pnpm_config_store_dir: "{path}"}
        add: {$XDG_CONFIG_HOME/pnpm/rc: "store-dir={path}"}
      - {name: pnpm-versions, path: $PNPM_HOME/.tools, lend: true}   # for `packageManager`
      - {name: pnpm-metadata, path: $XDG_CACHE_HOME/pnpm}
      # Yarn 1 ignores home when it sees that it is root.
      - {name: yarn, path: $XDG_CACHE_HOME/yarn, add: {~/.yarnrc: 'preferred-cache-folder "{path}"'}}
      # Plug'n'Play loads packages straight from these archives.
      - name: yarn-berry
        path: ~/.yarn/berry/cache
        lend: true
        seed: {link: ["*.zip"], watch: [~/.yarn/berry/cache]}
      - name: corepack
        path: $COREPACK_HOME
        lend: true
        seed: {link_at_depth: 3, watch: [$COREPACK_HOME/v1]}
      - {name: node-gyp, path: $XDG_CACHE_HOME/node-gyp, lend: true}

  - name: pnpm
    on_demand: true
    markers: [package.json]
    registries: [pnpm]
    settings:
      - {path: $PNPM_CONFIG_HOME/config.yaml, format: yaml}
      - {path: $PNPM_CONFIG_HOME/auth.ini, format: ini}
    logins: [[$PNPM_CONFIG_HOME/auth.ini, npmrc]]

  - name: yarn
    on_demand: true
    markers: [yarn.lock, .yarnrc.yml]
    registries: [yarn]
    # Yarn 1 also reads each `.npmrc` above the project, and stops at one that it cannot open.
    settings_above: [{path: .yarnrc.yml, format: yaml}, {path: .yarnrc, format: ini},
                     {path: .npmrc, format: ini}]
    # Plug'n'Play writes each archive's path into the project. Only one in the project itself is
    # right for every later task and for the host.
    patches:
      - unless: {file: .yarnrc.yml, has: [node-modules, pnpm], after: nodeLinker}
        set: {YARN_ENABLE_GLOBAL_CACHE: "false"}

  - name: bun
    on_demand: true
    markers: ["bun.lock*", bunfig.toml, package.json]
    registries: [bun]
    settings:
      - {path: ~/.bunfig.toml, format: toml}
      - {path: $XDG_CONFIG_HOME/.bunfig.toml, format: toml}
    workspace_settings: [{path: bunfig.toml, format: toml}]
    mirror_variables: [BUN_CONFIG_REGISTRY]
    caches: [{name: bun, set: {BUN_INSTALL_CACHE_DIR: "{path}"}}]

  - name: deno
    on_demand: true
    markers: [deno.json, deno.jsonc, deno.lock]
    registries: [deno]
    mirror_variables: [JSR_URL]
    patches: [{set: {DENO_NO_UPDATE_CHECK: "1"}}]
    caches:
      - name: deno-modules
        path: $DENO_DIR/remote
        lend: true
        seed: {link: ["*"], watch: [$DENO_DIR/remote/https]}
      # Copied, since Deno knows a package by its real path.
      - {name: deno-npm, path: $DENO_DIR/npm, lend: true, seed: {most: 20000, watch: [$DENO_DIR/npm]}}

  # Each keeps its browsers outside the project, and npm's install scripts download them.
  - name: browsers
    markers: [package.json, pyproject.toml, "requirements*.txt", Gemfile, pom.xml, "*.csproj"]
    registries: [npm]
    caches:
      - name: playwright
        path: $PLAYWRIGHT_BROWSERS_PATH
        lend: true
        seed: {link_at_depth: 1, skip: [.links, __dirlock], watch: [$PLAYWRIGHT_BROWSERS_PATH]}
      - name: puppeteer
        path: $PUPPETEER_CACHE_DIR
        lend: true
        seed: {link_at_depth: 2, watch: [$PUPPETEER_CACHE_DIR]}
      - name: cypress
        path: $CYPRESS_CACHE_FOLDER
        lend: true
        seed: {link_at_depth: 2, copy: [binary_state.json], watch: [$CYPRESS_CACHE_FOLDER]}
      - name: selenium
        path: $SE_CACHE_PATH
        lend: true
        seed: {link_at_depth: 3, watch: [$SE_CACHE_PATH]}

  - name: python
    markers: [pyproject.toml, setup.py, setup.cfg, "requirements*.txt", Pipfile, environment.yml]
    registries: [pip, uv, conda]
    installs: [~/.local/lib]                  # what `pip install --user` put there
    settings:
      - {path: $PIP_CONFIG_FILE, format: ini}
      - {path: ~/.pip/pip.conf, format: ini}
      - {path: $UV_CONFIG_FILE, format: toml}
      - {path: $CONDARC, format: yaml}
      - {path: ~/.pypirc, format: ini}
    choices_above: [.python-version]
    logins: [[$UV_CONFIG_FILE, uv], [~/.pypirc, pypirc], [$NETRC, netrc]]
    mirror_variables: [PIP_*INDEX_URL, UV_INDEX, UV_*INDEX_URL, UV_DEFAULT_INDEX, CONDA_CHANNEL*]
    system_settings:
      - {path: /etc/pip.conf, format: ini}
      - {path: /etc/xdg/pip/pip.conf, format: ini}
      - {path: /etc/uv/uv.toml, format: toml}
      - {path: /etc/xdg/uv/uv.toml, format: toml}
      - {path: /etc/conda/.condarc, format: yaml}
      - {path: /etc/conda/condarc, format: yaml}
    local_mirrors: [PIP_FIND_LINKS]
    offline: {UV_OFFLINE: "1"}
    # pytest makes its cache through a new folder at the root.
    fallback: {PYTEST_ADDOPTS: "-o cache_dir=~/.pytest_cache"}
    # After `pip install` pyenv rewrites its shims, and fails the install when it cannot.
    patches:
      - needs: $PYENV_ROOT
        set: {PYENV_HOOK_PATH: "{home}/.config/pyenv-hooks"}
        files:
          ~/.config/pyenv-hooks/exec/no-rehash.bash: "pyenv-rehash() { :; }; export -f pyenv-rehash"
    caches:
      - {name: pip, path: $PIP_CACHE_DIR}
      # Outside a virtual environment pip finds the interpreter read-only and installs here, so that
      # a later task can import it. Last on PATH, where a task cannot shadow a program.
      - name: python-packages
        written: true
        set: {PYTHONUSERBASE: "{path}", PATH: "{path}/bin"}
        user_site: ~/.local/lib
      - {name: uv, path: $UV_CACHE_DIR, written: true}
      - name: uv-python
        path: $UV_PYTHON_INSTALL_DIR
        lend: true
        seed: {link_at_depth: 1, skip: [".*"], watch: [$UV_PYTHON_INSTALL_DIR]}
      - {name: conda, path: ~/.conda/pkgs, set: {CONDA_PKGS_DIRS: "{path}"}}
      # These tools keep a project's environment outside the project.
      - {name: conda-environments, path: ~/.conda/envs}
      - {name: poetry, path: $XDG_CACHE_HOME/pypoetry/virtualenvs, lend: true}
      - {name: pipenv, path: $XDG_DATA_HOME/virtualenvs, lend: true}

  - name: poetry
    on_demand: true
    markers: [poetry.lock, poetry.toml, pyproject.toml]
    settings:
      - {path: $POETRY_CONFIG_DIR/config.toml, format: toml}
      - {path: $XDG_CONFIG_HOME/pdm/config.toml, format: toml}

  - name: uv
    on_demand: true
    markers: [uv.lock, pyproject.toml]
    registries: [uv]
    settings: [{path: $XDG_CONFIG_HOME/uv/.python-version, format: ini}]   # `uv python pin --global`
    settings_above: [{path: uv.toml, format: toml}]

  - name: conda
    on_demand: true
    markers: [environment.yml, environment.yaml]
    registries: [conda]
    settings:
      - {path: ~/.mambarc, format: yaml}
      - {path: ~/.conda/.condarc, format: yaml}
      - {path: $XDG_CONFIG_HOME/conda/.condarc, format: yaml}

  - name: go
    markers: [go.mod, go.work]
    registries: [go]
    settings: [{path: $XDG_CONFIG_HOME/go/env, format: ini}]
    logins: [[$NETRC, netrc]]
    mirror_variables: [GOPROXY]
    caches:
      # A module cache is also a valid module proxy.
      - name: go-modules
        path: $GOMODCACHE
        lend: true
        offline: {GOPROXY: "file://{host}/cache/download", GONOPROXY: none, GOSUMDB: "off"}
      # Go's counterpart of `target`. Without it every run compiles the standard library.
      - {name: go-build, path: $GOCACHE, written: true}

  - name: maven
    markers: [pom.xml]
    registries: [maven]
    settings:
      - {path: ~/.m2/settings.xml, format: xml}
      - {path: ~/.m2/toolchains.xml, format: xml}
    logins: [[~/.m2/settings.xml, maven]]
    # Java takes the home folder from the user database, which needs a mount or the broker to replace.
    moved_home: {MAVEN_OPTS: "-Duser.home={home}"}
    left_out: [~/.mavenrc]
    system_settings: [{path: /etc/maven/settings.xml, format: xml}]
    caches:
      # `mvn install` overwrites what it installed before, so those artifacts are copied.
      - name: maven
        path: ~/.m2/repository
        lend: true
        written: true
        seed: {link: ["*.jar", "*.pom", "*.zip"], skip: ["*.lastUpdated", .locks],
               copy_beside: maven-metadata-local.xml}
      - name: maven-wrapper
        path: ~/.m2/wrapper/dists
        lend: true
        seed: {link_at_depth: 2, watch: [~/.m2/wrapper/dists]}

  - name: gradle
    markers: [gradlew, "build.gradle*", "settings.gradle*"]
    registries: [gradle, maven]
    moved_home: {GRADLE_OPTS: "-Duser.home={home}"}
    left_out: [$GRADLE_USER_HOME/init.gradle, $GRADLE_USER_HOME/init.gradle.kts, $GRADLE_USER_HOME/init.d]
    settings:
      # People keep any secret here, under any name.
      - {path: $GRADLE_USER_HOME/gradle.properties, format: ini,
         only: ["org.gradle.*", systemProp.javax.net.ssl.trustStore]}
    caches:
      - name: gradle
        path: $GRADLE_USER_HOME/caches/modules-2
        written: true
        set: {GRADLE_RO_DEP_CACHE: "{host}/.."}
      - name: gradle-wrapper
        path: $GRADLE_USER_HOME/wrapper/dists
        written: true
        seed: {link_at_depth: 3, skip: ["*.lck"], watch: [$GRADLE_USER_HOME/wrapper/dists]}

  # Where `gem install` puts what any Ruby script may need: with `--user-install`, and as root on Debian.
  - {name: gems, installs: [$XDG_DATA_HOME/gem/ruby, ~/.gem/ruby, /var/lib/gems]}

  - name: ruby
    on_demand: true
    markers: [Gemfile, gems.rb, "*.gemspec"]
    registries: [gem]
    choices_above: [.ruby-version]
    settings:
      - {path: ~/.gemrc, format: yaml}
      - {path: $XDG_CONFIG_HOME/gem/gemrc, format: yaml}
      - {path: $BUNDLE_USER_CONFIG, format: ini}      # Bundler reads only a flat part of YAML
    root_settings: [{path: .bundle/config, format: ini}]
    system_settings: [{path: /etc/gemrc, format: yaml}]
    mirror_variables: ["BUNDLE_MIRROR__*"]
    caches:
      # Ruby's own folder of gems is read-only, so installs go here. Yours stay on the search path.
      - name: gems
        set: {GEM_HOME: "{path}", PATH: "{path}/bin"}
        displaces: {GEM_HOME: GEM_PATH}

  - name: php
    on_demand: true
    markers: [composer.json]
    registries: [composer]
    settings:
      - {path: $COMPOSER_HOME/config.json, format: json}
      - {path: ~/.composer/config.json, format: json}
    root_settings: [{path: auth.json, format: json}]
    caches: [{name: composer, set: {COMPOSER_CACHE_DIR: "{path}"}}]

  - name: dotnet
    on_demand: true
    markers: ["*.sln", "*.slnx", "*.csproj", "*.fsproj", "*.vbproj", global.json]
    registries: [nuget]
    choices_above: [global.json]
    settings: [{path: ~/.nuget/NuGet/NuGet.Config, format: xml}]
    settings_above: &nuget
      [{path: nuget.config, format: xml}, {path: NuGet.config, format: xml}, {path: NuGet.Config, format: xml}]
    workspace_settings: *nuget
    # With an empty home every run is a first one. Build servers would end with the task, and both
    # they and NuGet's migration lock a name under /tmp/.dotnet, which may be the host's.
    patches:
      - files: {$XDG_DATA_HOME/NuGet/Migrations/1: ""}
        set:
          DOTNET_NOLOGO: "1"
          DOTNET_CLI_TELEMETRY_OPTOUT: "1"
          DOTNET_GENERATE_ASPNET_CERTIFICATE: "false"
          DOTNET_SKIP_WORKLOAD_INTEGRITY_CHECK: "1"
          DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE: "1"
          MSBUILDDISABLENODEREUSE: "1"
          UseSharedCompilation: "false"
    caches:
      - name: nuget
        path: $NUGET_PACKAGES
        lend: true
        written: true
        recorded: true
        seed: {link_at_depth: 2, watch: [$NUGET_PACKAGES]}

  - name: mise
    on_demand: true
    markers: ["mise*.toml", ".mise*.toml", .tool-versions]
    on_path: [$MISE_DATA_DIR]
    installs: [$MISE_DATA_DIR]
    choices_above: [.tool-versions]
    settings:
      - {path: $MISE_GLOBAL_CONFIG_FILE, format: toml}
      - {path: $MISE_CONFIG_DIR/settings.toml, format: toml}
    system_settings: [{path: /etc/mise/config.toml, format: toml}]
    settings_above:
      - {path: mise.toml, format: toml}
      - {path: .mise.toml, format: toml}
      - {path: .config/mise/config.toml, format: toml}
    left_out: [$MISE_CONFIG_DIR/conf.d, mise.local.toml, .mise.local.toml]
    # Its record of trust guards the host, and whatever a file makes it run here is confined.
    patches: [{set: {MISE_TRUSTED_CONFIG_PATHS: /}}]

  - {name: asdf, on_demand: true, on_path: [$ASDF_DATA_DIR], choices_above: [.tool-versions]}

  - name: pre-commit
    on_demand: true
    markers: [.pre-commit-config.yaml]
    caches:
      # Beside the hooks it keeps the unstaged changes of every repository.
      - name: pre-commit
        path: $PRE_COMMIT_HOME
        written: true
        recorded: true
        seed: {only: ["repo*", db.db], link_at_depth: 1, copy: [db.db], watch: [$PRE_COMMIT_HOME]}

  # C and C++ compilers, headers and libraries are in the system view, or in a prefix on PATH.

# With no mounts, or under `agent.writable_paths`, nothing can be made at the workspace root. So each
# of these folders is made first, if the task may write it and the root has one of the listed files.
made_first:
  target: [Cargo.toml, pom.xml]
  node_modules: [package.json]
  dist: [tsconfig.json]
  .venv: [uv.lock]
  build: [CMakeLists.txt, meson.build, build.gradle, build.gradle.kts]
  .gradle: [build.gradle, build.gradle.kts]

# How a folder on PATH becomes a readable toolchain.
programs:
  # In the system view already.
  system: [/usr, /bin, /sbin, /nix/store, /gnu/store, /run/current-system, /etc/ssl/certs]
  # System folders whose links often lead out of it.
  linking: [/usr/local/bin]
  # Each names an installation, as if its `bin` were on PATH.
  variables: [JAVA_HOME, GOROOT, MAVEN_HOME, GRADLE_HOME, VIRTUAL_ENV, CONDA_PREFIX]
  # Each names folders that count as if they were on PATH.
  lists: [DOTNET_ROOT, GEM_HOME, GEM_PATH]
  # A PATH entry or link beneath one of these makes all of it readable.
  managers:
    - $CARGO_HOME/bin
    - $PYENV_ROOT
    - $NVM_DIR
    - $VOLTA_HOME
    - $ASDF_DATA_DIR
    - $MISE_DATA_DIR
    - $XDG_DATA_HOME/fnm
    - $XDG_DATA_HOME/uv/tools
    - $XDG_DATA_HOME/pipx
    - ~/.local/pipx
    - ~/.sdkman/candidates
    - $RBENV_ROOT
    - ~/.rvm
    - ~/.nodenv
    - ~/.goenv
    - ~/.phpenv
    - $BUN_INSTALL/install/global
    - $COMPOSER_HOME/vendor
    - ~/.composer/vendor
  # Files in which version managers keep the user's choice.
  choices: [~/.tool-versions, ~/.asdfrc]
  # Beside a `bin` folder, only these parts of an installation become readable.
  parts: [bin, sbin, lib, lib32, lib64, libexec, include, share, man, dist, node_modules,
          package.json, Cellar, Homebrew, opt, "*-linux-gnu", "*-linux-musl", "*-none-eabi",
          "README*", "LICENSE*", "CHANGELOG*", "NOTICE*"]
  # All of it does when it holds one of these, or stands directly in a `packages` folder.
  signatures: [conda-meta, pyvenv.cfg, jmods, release, go.env, boot]
  packages: [/opt]
  # Signs that a folder is more than an installation. On PATH itself, these are hidden.
  personal: [.git, ".env*", .netrc, .npmrc, .pypirc, credentials, "credentials.*", "secrets.*", corefx]
  # Settings inside an installation.
  settings:
    - {path: etc/npmrc, format: ini}
    - {path: pip.conf, format: ini}
    - {path: .condarc, format: yaml}
    - {path: conf/settings.xml, format: xml}
  # Nothing that holds one of these is an installation. Home, the workspace, Pinfold's own folders
  # and every other home count too.
  shared: [$XDG_DATA_HOME, $XDG_CONFIG_HOME, $XDG_CACHE_HOME, $CARGO_HOME, $GRADLE_USER_HOME,
           ~/.m2, ~/.docker, ~/.kube, ~/.terraform.d, ~/.pulumi, ~/.fly, ~/.claude, ~/.codex,
           ~/.gem, ~/.nuget, ~/.composer, $COMPOSER_HOME, /root, /etc, /opt, /srv, /mnt, /media, /tmp, /var/tmp, /var/lib, /run]
  # Nor is anything in one of these.
  closed: [~/.ssh, ~/.gnupg, ~/.aws, ~/.azure, $XDG_CONFIG_HOME/gh, $XDG_CONFIG_HOME/gcloud,
           $XDG_DATA_HOME/keyrings, /proc, /sys, /dev, /etc/ssh, /run/secrets, /mnt/c]
