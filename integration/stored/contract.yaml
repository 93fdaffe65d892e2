# Sets every key that enters a fingerprint. Approvals bind these bytes, so do not edit the file.
workspace: {type: monorepo, members: [api]}
sandbox: {protect: [docs], hide: [private]}
agent:
  safe_tasks: [install, files, lint, web, cleanup, report, fetch]
  prohibited: [wipe]
  protected_paths: [notes.md]
  stop_after: 2
  sandbox: {env: [SHELL_TOKEN]}
env:
  vars:
    REGION: {required: true, default: eu, allowed: [eu, us]}
    DB_PASSWORD: {secret: true}
    PATH: {prepend: [bin], append: [tools]}
  sources:
    - {kind: dotenv, path: settings.txt, must_exist: true}
    - {kind: properties, path: a.properties}
    - {kind: json, path: a.json}
    - {kind: yaml, path: a.yaml}
    - {kind: toml, path: a.toml}
  profiles:
    ci: {env: {MODE: ci}}
artifacts:
  bundle: {paths: [dist]}
readiness:
  probes:
    up: {kind: http, url: "http://127.0.0.1:8080/up"}
checks:
  - {name: tools, kind: precondition, run: command -v sh, timeout: 1500}
  - {name: clean, severity: warn, path: dirty, expect: missing}
  - {name: changed, changed_files: {paths: ["src/**"], include_untracked: true}}
  - {name: answers, probe: up}
  - name: settings
    env:
      path: settings.txt
      assertions:
        - {key: A, equals: "1", not_equals: ["2"]}
        - {key: B, state: missing}
        - {key: C, host: {policy: not_loopback}, url_host: {allowed: [db.test]}}
services:
  db:
    start: ./db start
    stop: ./db stop
    healthcheck: ./db ping
    endpoints: {host: {port: 5432}}
workflows:
  default: dev
  dev:
    env: {profile: ci}
    prepare: {action: {kind: ensure_directory, path: out}}
    setup: {task: install}
    services: {required: [db]}
    run: {task: web}
    readiness: {probes: [up]}
tasks:
  install:
    run: npm ci
    effects: {writes: [package-lock.json], network: true, external_state: [registry]}
  files:
    action:
      kind: sequence
      steps:
        - {kind: ensure_file, path: key.txt, random: {bytes: 16, encoding: base64}}
        - kind: ensure_env_file
          path: local.txt
          template: settings.txt
          template_mode: replace
          vars:
            A: {value: "é \"quoted\"\t\\ \u007f", mode: replace}
            B: {random: {}}
            C: {from_env: REGION}
            D: {mode: remove}
  lint:
    command: {exe: sh, args: [lint.sh], cwd: api, interaction: forbidden}
    sandbox: {git: read, write: []}
  web:
    run: ./serve
    runtime:
      kind: service
      listeners: {main: {http: 8080}}
      readiness:
        kind: http
        method: HEAD
        path: /health
        headers: {Accept: text/plain}
        success: {status: [200, 204]}
        body: {contains: ok}
        timeout: 2s
        retries: 3
  cleanup: {run: "true"}
  report: {aggregate: {tasks: [lint, cleanup]}}
  release:
    run: ./release
    pass_args: true
    instead: lint
    approval: {approvers: release, max_duration: 3650d}
    depends_on: [install, files]
    after_success: [report]
    after_failure: [cleanup]
    after_always: [cleanup]
    requires_services: [db]
    requires_artifacts: [bundle]
    when: {checks: [changed]}
    requirements: {checks: [clean, answers, settings], env: [REGION]}
    inputs:
      channel: {required: true, default: beta, allowed: [beta, stable], description: Where to}
      site: {}
    targets:
      web: {service: {task: web}, override_input: site, activation: {mode: ensure_ready}}
    replay_inputs:
      - {path: settings.txt, expected_identity: "sha256:0000000000000000000000000000000000000000000000000000000000000000"}
    env_files: [settings.txt]
    env: {LEVEL: high}
    env_bindings:
      DB_URL: {from_service: {service: db, scheme: postgres, username: app, password_env: DB_PASSWORD}}
    effects: {writes: [dist]}
    sandbox:
      read: [~/shared, private/public]
      write: [out, .github]
      protect: [out/kept]
      hide: [out/secret]
      network: [a.test, "*.b.test:8443", "10.0.0.1:22", "[::1]:9", "localhost:6379", "registry:pip", public]
      listen: [8081]
      sockets: [~/agent.sock]
      devices: [/dev/fuse]
      env: [DB_PASSWORD, RELEASE_TOKEN]
      git: commit
      limits: {timeout: 90500ms, memory: 1GiB, processes: 64}
  wipe:
    command: {exe: "true", interaction: required}
    sandbox: off
  fetch:
    run: cat ~/shared/note
    sandbox: {read: [~/shared]}
  publish:
    run: echo "$OTA_INPUT_CHANNEL" >> out/published
    inputs: {channel: {default: beta}}
    approval: {approvers: release, max_duration: 3650d}
