# How `registry:TOOL` finds its hosts. `probe` is a shell script that runs confined, in an empty
# folder, with the user's settings and none of the workspace's. It downloads one small package, and
# every host that it connects to is granted. So is every URL that it prints, which is how it names
# registries that the one package does not come from.
#
# `aliases` are other names for the same grant, and `with` adds another client's hosts. `requests`
# are those that an install makes beside GET and HEAD. `upload_probe` is run too for `publish:TOOL`.
cargo:
  aliases: [rust, crates]
  probe: |
    cat ~/.cargo/config.toml ~/.cargo/config 2>/dev/null | sed -n 's/^index = //p'
    env | sed -n 's/^CARGO_REGISTRIES_.*_INDEX=//p'
    mkdir src; : > src/lib.rs
    printf '[package]\nname = "probe"\nversion = "0.0.0"\n[dependencies]\nitoa = "1"\n' > Cargo.toml
    cargo fetch >&2
  requests: [POST /**/git-upload-pack]      # an index that is a git repository
  upload_probe: |
    cargo search --limit 1 --registry crates-io itoa >&2

npm:
  aliases: [node, npx]
  probe: |
    npm config list | sed -n 's/^@[^ ]*:registry = //p'
    npm pack --ignore-scripts --fetch-retries=0 is-number >&2
  requests:
    - POST /**/-/npm/v1/security/advisories/bulk
    - POST /**/-/npm/v1/security/audits
    - POST /**/-/npm/v1/security/audits/quick

pnpm:
  with: [npm]
  probe: |
    echo '{}' > package.json
    pnpm add --ignore-scripts --fetch-retries=0 is-number >&2

yarn:
  aliases: [corepack]
  with: [npm]
  probe: |
    sed -n 's/^ *npmRegistryServer: //p' ~/.yarnrc.yml 2>/dev/null
    # Corepack fetches Yarn itself from a host of its own.
    case $(readlink -f "$(command -v yarn)") in
      *corepack*) corepack install --global --cache-only yarn@stable >&2
    esac
    echo '{}' > package.json
    yarn add is-number >&2

bun:
  with: [npm]
  probe: |
    sed -n '/^\[install.scopes/,/^\[[^i]/p' ~/.bunfig.toml ~/.config/.bunfig.toml 2>/dev/null
    echo '{}' > package.json
    bun add --ignore-scripts is-number >&2

deno:
  aliases: [jsr]
  with: [npm]
  probe: |
    # Many mirrors serve only one of its two registries.
    deno cache jsr:@std/assert >&2
    deno cache npm:is-number >&2

pip:
  aliases: [python, pypi, pipx, poetry, pipenv, pdm, hatch]
  probe: |
    set -- download --no-deps --only-binary :all: --retries 0 six
    if command -v pip > /dev/null; then pip "$@"; else python3 -m pip "$@"; fi >&2
  upload_probe: |
    sed -n 's/^repository *[=:] *//p' ~/.pypirc 2>/dev/null
    python3 -c 'import twine.utils; print(twine.utils.DEFAULT_REPOSITORY)' 2>/dev/null ||
      uv help publish | grep -A1 "Defaults to PyPI's publish URL"

uv:
  with: [pip]
  probe: |
    # With no interpreter on the host uv downloads one, which shows that host too.
    uv venv >&2 && uv pip install --python .venv --no-deps --only-binary :all: six >&2

conda:
  aliases: [mamba, micromamba]
  probe: |
    client=$(command -v conda || command -v mamba || echo micromamba)
    "$client" create --yes --prefix "$PWD/env" tzdata >&2

go:
  aliases: [golang]
  probe: |
    go env GOPROXY
    go mod init probe >&2
    # A fallback to the module's own repository would grant the whole of that host.
    GOVCS='*:off' GOFLAGS= go get github.com/google/uuid@v1.6.0 >&2

maven:
  aliases: [mvn, java]
  probe: |
    echo '<project><modelVersion>4.0.0</modelVersion><artifactId>probe</artifactId><parent>
      <groupId>org.apache</groupId><artifactId>apache</artifactId><version>33</version>
      </parent></project>' > pom.xml
    MAVEN_OPTS="$MAVEN_OPTS -XX:TieredStopAtLevel=1" mvn --batch-mode --quiet validate >&2

gradle:
  with: [maven]
  probe: |
    : > settings.gradle
    echo 'repositories { mavenCentral(); gradlePluginPortal() }
      configurations { library; plugin }
      dependencies {
        library "org.apache:apache:33@pom"
        plugin "com.gradle.develocity:com.gradle.develocity.gradle.plugin:3.17@pom"
      }
      configurations.library.resolve(); configurations.plugin.resolve()' > build.gradle
    gradle --no-daemon --quiet help >&2

gem:
  aliases: [ruby, rubygems, bundler, bundle]
  probe: |
    gem sources --list
    sed -n 's/^BUNDLE_MIRROR__[^ ]* //p' ~/.bundle/config 2>/dev/null
    env | sed -n 's/^BUNDLE_MIRROR__[^=]*=//p'
    gem fetch rake >&2 && test -e rake-*.gem

composer:
  aliases: [php, packagist]
  probe: |
    composer config --global --list 2>/dev/null | sed -n 's/^.repositories.*url. //p'
    composer require --no-interaction --no-plugins --no-scripts psr/container >&2
  requests: [POST /**/api/security-advisories/]

nuget:
  aliases: [dotnet]
  probe: |
    dotnet nuget list source --format short | sed -n 's/^E[A-Z]* //p'
    version=$(dotnet --version | cut -d. -f1,2)
    echo "<Project Sdk='Microsoft.NET.Sdk'><PropertyGroup><TargetFramework>net$version</TargetFramework>
      </PropertyGroup><ItemGroup><PackageReference Include='Newtonsoft.Json' Version='13.0.3'/>
      </ItemGroup></Project>" > probe.csproj
    dotnet restore >&2
