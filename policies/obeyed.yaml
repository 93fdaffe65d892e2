# Protected settings that can name a script for the host to run. Such a script is protected too.
#
# Each is looked for wherever the workspace has a protected name. They are JSON with comments, TOML,
# or Markdown that starts with YAML.
files:
  - .claude/settings.json
  - .claude/settings.local.json
  - .claude/skills/*/SKILL.md
  - .claude/agents/*.md
  - .claude/commands/*.md
  - .codex/config.toml
  - .codex/hooks.json
  - .cursor/hooks.json
  - .cursor/mcp.json
  - .gemini/settings.json
  - .qwen/settings.json
  - .amp/settings.json
  - .factory/settings.json
  - .factory/settings.local.json
  - .factory/mcp.json
  - .kiro/settings/mcp.json
  - .roo/mcp.json
  - .windsurf/hooks.json
  - .github/hooks/*.json
  - .github/copilot/settings.json
  - .github/copilot/settings.local.json
  - .github/mcp.json
  - .github/lsp.json
  - .mcp.json
  - opencode.json
  - opencode.jsonc
  - crush.json
  - .crush.json
  - .vscode/mcp.json
  - .vscode/tasks.json
  - .zed/settings.json
  - .devcontainer.json
  - .devcontainer/devcontainer.json
  - .devcontainer/*/devcontainer.json

# The keys that count in Markdown.
front_matter: [hooks, mcpServers]

# The user's own settings, beneath home. They can name a script in whichever folder the host works in.
users:
  - {path: .claude/settings.json, moved_to: $CLAUDE_CONFIG_DIR/settings.json}
  - {path: .claude.json, moved_to: $CLAUDE_CONFIG_DIR/.claude.json, by_project: true}
  - {path: .codex/config.toml, moved_to: $CODEX_HOME/config.toml}
  - {path: .codex/hooks.json, moved_to: $CODEX_HOME/hooks.json}
  - {path: .gemini/settings.json, moved_to: $GEMINI_CLI_HOME/.gemini/settings.json}

# Keys whose value is a command line, or a list of a program and its arguments. `args` or `arguments`
# beside one continues it.
commands: [command, bash, sh, linux, notify, initializeCommand, apiKeyHelper, awsAuthRefresh,
           awsCredentialExport, otelHeadersHelper, headersHelper, discoveryCommand, callCommand]

# Keys that list modules for the host to load.
modules: [plugin, plugins]

# Variables in which a host gives the project's folder.
project_variables: [CLAUDE_PROJECT_DIR, GEMINI_PROJECT_DIR, CURSOR_PROJECT_DIR, QWEN_PROJECT_DIR,
                    FACTORY_PROJECT_DIR, ZED_WORKTREE_ROOT, workspaceFolder, workspaceRoot,
                    localWorkspaceFolder, PWD]

# Programs that run a file that is named after them. Any other program's arguments are only data.
runners: [sh, bash, dash, zsh, fish, source, ., exec, env, timeout, nice, nohup, "python*", uv, uvx,
          pipx, poetry, pdm, node, npx, pnpm, yarn, tsx, ts-node, bun, bunx, deno, ruby, bundle, perl,
          php, lua, pwsh, java, dotnet, go, mise, fastmcp, then, else, do, if]
