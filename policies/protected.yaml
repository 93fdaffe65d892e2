# Names in a workspace that no task can change or read. Granting one is above the ceiling.
#
# Names under `root` hold at the top of the workspace. Those under `anywhere` hold at any depth,
# except inside output folders. `*` stands for any text. Case is ignored, as some file systems do.

# The host obeys or runs these outside any sandbox. A name belongs here only if it takes effect
# without anyone choosing to run it, so a Makefile does not.
protect:
  - reason: the contract, which decides what later runs may do
    root: [pinfold.yaml, ota.yaml, pinfold.yml, ota.yml]
  - reason: holds the organisation's policy
    root: [.ota]

  # Hook managers also work from a subfolder, a submodule or a linked worktree.
  - reason: git runs its hooks, and the commands in its configuration
    root: [.git]
  - reason: git runs these hooks
    anywhere: [.githooks, .husky]
  - reason: a git hook runs what it lists
    anywhere: [.pre-commit-config.yml, .pre-commit-config.yaml, prek.toml, lefthook.yml,
               lefthook.yaml, lefthook.toml, lefthook.json, lefthook.jsonc, lefthook-local.yml,
               lefthook-local.yaml, lefthook-local.toml, lefthook-local.json, lefthook-local.jsonc]
  - reason: a git hook runs these scripts, or what the file lists
    anywhere: [".lefthook*"]

  # A CI system looks only at the top of the repository.
  - reason: CI runs it with the repository's secrets
    root: [.github/workflows, .github/actions, .gitea/workflows, .forgejo/workflows, .circleci,
           .buildkite, .semaphore, .teamcity, .tekton, .woodpecker, .gitlab-ci.yml, .travis.yml,
           .drone.yml, .cirrus.yml, .cirrus.yaml, .appveyor.yml, .appveyor.yaml, .woodpecker.yml,
           .woodpecker.yaml, appveyor.yml, appveyor.yaml, azure-pipelines.yml, azure-pipelines.yaml,
           bitbucket-pipelines.yml, buildkite.yml, buildkite.yaml, cloudbuild.yml, cloudbuild.yaml,
           buildspec.yml, buildspec.yaml, .cirrus.star, Jenkinsfile]

  # An agent host looks in the folder where it starts, and some load skills from any folder.
  - reason: an agent host takes its hooks and permissions from it
    anywhere: [.claude, .codex, .cursor, .gemini, .opencode, .amp, .factory, .kiro, .pi, .qwen,
               .roo, .windsurf]
  - reason: an agent host takes its plugins and servers from it
    anywhere: [opencode.json, opencode.jsonc, crush.json, .crush.json]
  - reason: an agent host runs these hooks
    anywhere: [.github/hooks, .clinerules/hooks]
  - reason: Copilot takes its hooks, servers and extensions from it
    anywhere: [.github/copilot, .github/agents, .github/extensions]
  - reason: agent hosts load these skills, with the tools that each allows
    anywhere: [.agents/skills, .github/skills]
  - reason: agent hosts start the servers that it lists
    anywhere: [.mcp.json]
  - reason: Copilot starts the servers that it lists
    anywhere: [.github/mcp.json, .github/lsp.json]

  # Any folder can be opened in an editor, or entered in a shell.
  - reason: the editor runs its tasks and tools when the folder opens
    anywhere: [.vscode, .idea, .zed]
  - reason: the editor runs its tasks and tools when the workspace opens
    anywhere: ["*.code-workspace"]
  - reason: the editor runs its `initializeCommand` on the host
    anywhere: [.devcontainer, .devcontainer.json]
  - reason: direnv runs it when a shell enters the folder
    anywhere: [.envrc]
  - reason: direnv runs what it keeps there when a shell enters the folder
    anywhere: [.direnv/bin, ".direnv/*.rc"]
  - reason: mise runs its hooks when a shell enters the folder
    anywhere: [mise.toml, "mise.*.toml", .mise.toml, ".mise.*.toml", .rtx.toml, .mise, .config/mise,
               mise/config.toml, "mise/config.*.toml", mise/conf.d]

# Ordinary folders, though they lie in a protected one.
ordinary: [.claude/worktrees, .ota/cache]

# As in an output folder, no name holds inside these. A branch may be called `fix.env`, and a Python
# package may bring its author's `.vscode`.
exempt: [.git, site-packages]

# Installers unpack other people's projects here, whole. Secrets are still hidden in them.
unprotected: [vendor, .terraform]

# The same holds in these, for the task that made one. setuptools and `make dist` copy the project
# into such a folder, and a source archive unpacks into one.
release_trees: ["*-[0-9]*.[0-9]*"]

# These hold secrets, and are hidden unless git tracks them. Keys and certificates in general are
# not listed, because tests make and read them.
hide:
  - reason: it may hold secrets
    anywhere: [.env, ".env.*", ".env-*", ".env_*", "*.env", .envrc, ".envrc.*", .flaskenv,
               .dev.vars, ".dev.vars.*", .secrets, mise.local.toml, "mise.*.local.toml",
               .mise.local.toml, ".mise.*.local.toml"]
  - reason: it holds logins
    anywhere: [.netrc, .pypirc, .git-credentials, .pgpass, .my.cnf, .s3cfg, .vault-token,
               .aws/credentials, .gem/credentials, .cargo/credentials, .cargo/credentials.toml,
               .docker/config.json, .kube/config]
  - reason: it is a private SSH key
    anywhere: [id_rsa, id_dsa, id_ecdsa, id_ed25519, id_ecdsa_sk, id_ed25519_sk]

# A task gets these without their credentials, so only their backups are hidden.
cleaned: [.npmrc, .yarnrc, .yarnrc.yml, bunfig.toml, nuget.config]

# What editors and people call a copy of the file `*`.
backups: ["*~", "#*#", ".*.swp", ".*.swo", ".*.un~", "*.swp", "*.swo", "*.bak", "*.backup", "*.old",
          "*.orig", "*.save", "*___jb_tmp___", "*___jb_old___", "*.pinfold-new"]

# A name with one of these words is a template and is not hidden, unless it also has `local`.
templates: [example, examples, sample, template, tmpl, tpl, dist, defaults, schema]
