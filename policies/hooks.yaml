# What each agent host's tools do, for `pinfold hook`.
#
#   shell    its `command` is rewritten to run in the sandbox
#   patch    its `command` is a patch, whose files are written
#   read, write   one file
#   edit     as write, but the host guesses at a relative path that names no file
#   search   reads all beneath a folder
#   list     shows only the names beneath a folder, or those that its `pattern` matches
#   script   reads the file that it names, if it names one
#   blocked  cannot be checked
#   harmless has a field that only looks like a command or a path
#
# A tool that is not listed is blocked if it has one of `commands`, and counts as writing each of
# its `paths`. The tools of MCP servers are not judged.
commands: [command, cmd]
paths: [file_path, filePath, absolute_path, notebook_path, dir_path, path, scriptPath, local_path,
        file_paths, out_dir]

# Of each host:
#
#   after        the events on which a file tool's path is released: the end of the tool, or of all tools
#   runs_alone   a tool that has ended once the next call of its turn is checked. No event tells of its failure
#   layers       its files of settings, the strongest last. `moved_to` is where a variable moves `~/.NAME`
#   off_when     settings that switch the hook off; `trust` is how else the host decides to call it
#   rules_see    how the command is repeated for the user's own rules: `plain`, or `quoted` for a host
#                that puts the line in brackets, which a plain command could close
#   keeps_cd     its model expects every `cd` to last
#   no_sandbox   settings under which its own sandbox is off, as it is unless `sandbox_by_default`
#   only_at_top  it reads the workspace's settings only when it is started in the top folder
#   aliases      commands that are other names for its own program, whose process is `pid_variable`
#   loads        what it loads from each folder above a file that its tools open
#   needs        settings without which it runs commands past the hook
#   readable, writable   its own notes, which its file tools reach outside the workspace. PROJECT is this
#                project's folder in `transcripts`, TMP its temporary folder, and SESSION the conversation's id
hosts:
  claude:
    event: PreToolUse
    after: [PostToolUse, PostToolUseFailure, PostToolBatch, UserPromptSubmit, SessionEnd]
    settings: .claude/settings.local.json
    project_variable: CLAUDE_PROJECT_DIR
    layers: [~/.claude/settings.json, .claude/settings.json, .claude/settings.local.json,
             ~/.claude/remote-settings.json, /etc/claude-code/managed-settings.json]
    moved_to: $CLAUDE_CONFIG_DIR
    off_when: {disableAllHooks: true, allowManagedHooksOnly: true}
    rules_see: plain
    keeps_cd: true
    no_sandbox: {sandbox.enabled: false}
    aliases: [rg]
    pid_variable: CLAUDE_PID
    loads: [.claude/skills]
    needs: {disableSkillShellExecution: true}
    tools:
      Bash: shell
      Monitor: shell
      Read: read
      NotebookRead: read
      LSP: read
      Write: write
      Edit: write
      MultiEdit: write
      NotebookEdit: write
      Grep: search
      Glob: list
      LS: list
      Workflow: script
      PowerShell: blocked
      Skill: harmless
      SlashCommand: harmless
    transcripts: projects
    readable: [~/.claude/skills, ~/.claude/plugins, PROJECT, TMP/SESSION]
    writable: [~/.claude/plans, PROJECT/memory, TMP/SESSION/scratchpad]

  codex:
    event: PreToolUse
    after: [PostToolUse, Stop, UserPromptSubmit]
    runs_alone: apply_patch
    settings: .codex/hooks.json
    layers: [/etc/codex/config.toml, ~/.codex/config.toml, ~/.codex/hooks.json, .codex/config.toml,
             .codex/hooks.json, /etc/codex/requirements.toml]
    moved_to: $CODEX_HOME
    off_when: {features.hooks: false, features.codex_hooks: false, allow_managed_hooks_only: true}
    trust: codex
    no_sandbox: {sandbox_mode: danger-full-access}
    sandbox_by_default: true
    rules_see: plain
    aliases: [apply_patch, applypatch]
    tools:
      Bash: shell
      apply_patch: patch
      view_image: read
      read_file: read
      grep_files: search
      list_dir: list

  gemini:
    event: BeforeTool
    after: [AfterTool, AfterAgent, BeforeAgent, SessionEnd]
    settings: .gemini/settings.json
    project_variable: GEMINI_PROJECT_DIR
    layers: [/etc/gemini-cli/system-defaults.json, ~/.gemini/settings.json, .gemini/settings.json,
             /etc/gemini-cli/settings.json]
    moved_to: $GEMINI_CLI_HOME/.gemini
    off_when: {hooksConfig.enabled: false}
    trust: gemini
    no_sandbox: {tools.sandbox: false, security.toolSandboxing: false}
    only_at_top: true
    rules_see: quoted
    tools:
      run_shell_command: shell
      read_file: read
      write_file: write
      replace: edit
      grep_search: search
      search_file_content: search
      glob: list
      list_directory: list
      read_many_files: blocked
      get_internal_docs: harmless
    transcripts: .gemini/tmp
    readable: [~/.gemini/skills, ~/.gemini/GEMINI.md, PROJECT]
    writable: [PROJECT/memory, PROJECT/plans, PROJECT/SESSION/plans]
