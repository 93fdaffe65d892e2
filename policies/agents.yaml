# What `exec --profile NAME` gives a known agent. docs/profiles.md explains each key. An operator's
# own profile is one such entry, in a file of its own.

claude:
  network: [api.anthropic.com:443, platform.claude.com:443]
  env: ["ANTHROPIC_*", "CLAUDE_CODE_*", "DISABLE_*", "ENABLE_*", "MCP_*", "MAX_*_TOKENS", "BASH_*_MS",
        API_TIMEOUT_MS]
  set:
    CLAUDE_CONFIG_DIR: ~/.claude   # so that `.claude.json` lies in the folder that lasts
    CLAUDE_CODE_TMPDIR: null       # the sandbox has a /tmp of its own
    DISABLE_AUTOUPDATER: "1"
  read: [/etc/claude-code]
  servers: [mcpServers, mcpOAuth, hooks, env]
  guards: &guards [hooks.PreToolUse, hooks.PermissionRequest, hooks.UserPromptSubmit]
  apis:
    - hosts: [api.anthropic.com:443]
      gateway: [ANTHROPIC_BASE_URL]
      keys: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN, ANTHROPIC_CUSTOM_HEADERS, CLAUDE_CODE_OAUTH_TOKEN,
             primaryApiKey]
      key_command: apiKeyHelper
      login:
        file: .credentials.json
        refresh_url: https://platform.claude.com/v1/oauth/token
        fields:
          access_token: /claudeAiOauth/accessToken
          refresh_token: /claudeAiOauth/refreshToken
          expires_ms: /claudeAiOauth/expiresAt
  dirs:
    - path: .claude
      moved_to: $CLAUDE_CONFIG_DIR
      instructions: [CLAUDE.md]
      read: [agents, commands, hooks, keybindings.json, output-styles, plugins, rules, skills, workflows]
      kept: [projects, file-history, history.jsonl, plans, tasks, todos]
      files:
        .credentials.json: {login: true}
        settings.json:
          sandbox:
            "off": {sandbox: {enabled: false}}
            in_workspace: [.claude/settings.json, .claude/settings.local.json]
            flags: [--settings, '{"sandbox": {"enabled": false}}']
            hide: [{under: denyRead}, {under: deny, rule: Read}]
            protect: [{under: denyWrite}, {under: deny, rule: Edit}]
          remembered: [model, skipDangerousModePermissionPrompt, theme]
        remote-settings.json: {}   # the organisation's rules
        .claude.json:
          beside: true
          only: [bypassPermissionsModeAccepted, customApiKeyResponses, hasCompletedOnboarding, mcpServers,
                 oauthAccount, primaryApiKey, projects, theme, userID]
          remembered: [bypassPermissionsModeAccepted, customApiKeyResponses.approved, hasCompletedOnboarding,
                       theme, projects.*.hasTrustDialogAccepted, projects.*.hasCompletedProjectOnboarding,
                       projects.*.lastSessionId]

codex:
  network: [api.openai.com:443, chatgpt.com:443, auth.openai.com:443]
  env: [OPENAI_BASE_URL, OPENAI_ORGANIZATION, OPENAI_PROJECT]
  set: {CODEX_HOME: ~/.codex}
  read: [/etc/codex, ~/.agents/skills]
  servers: [mcp_servers, model_providers, shell_environment_policy, otel]
  guards: *guards
  apis:
    - hosts: [api.openai.com:443, chatgpt.com:443]
      gateway: [OPENAI_BASE_URL, openai_base_url, chatgpt_base_url]
      gateway_if: requires_openai_auth
      keys: [OPENAI_API_KEY, CODEX_API_KEY, CODEX_ACCESS_TOKEN]
      login:
        file: auth.json
        refresh_url: https://auth.openai.com/oauth/token
        refresh_url_variable: CODEX_REFRESH_TOKEN_URL_OVERRIDE
        fields:
          access_token: /tokens/access_token
          refresh_token: /tokens/refresh_token
          id_token: /tokens/id_token
          refreshed_at: /last_refresh
  dirs:
    - path: .codex
      moved_to: $CODEX_HOME
      instructions: [AGENTS.md, AGENTS.override.md]
      read: [agents, hooks, plugins, prompts, rules, skills]
      kept: [sessions, archived_sessions, session_index.jsonl, history.jsonl, memories, installation_id,
             "*.sqlite*"]
      files:
        auth.json: {login: true}
        .credentials.json: {login: true}   # of tool servers
        hooks.json: {}
        config.toml: &codex_settings
          set:
            cli_auth_credentials_store: file
            # It would install a copy of Codex in the folder, and serve other sandboxes.
            features: {daemon_auto_start: false}
          sandbox:
            "off": {sandbox_mode: danger-full-access, default_permissions: null}
            in_workspace: [.codex/config.toml]
            flags: [-c, sandbox_mode=danger-full-access]
            hide: [{under: filesystem, marked: [deny, none]}]
            protect: [{under: ":workspace_roots", marked: [read]}]
            read_only_if: {sandbox_mode: read-only, default_permissions: ":read-only"}
          remembered: [projects.*.trust_level, hooks.state.*.trusted_hash, model, model_reasoning_effort,
                       notice, tui.model_availability_nux]
        "*.config.toml": *codex_settings

gemini:
  network: [generativelanguage.googleapis.com:443, cloudcode-pa.googleapis.com:443, oauth2.googleapis.com:443]
  env: [GEMINI_MODEL, GEMINI_CLI_TRUST_WORKSPACE, GEMINI_API_KEY_AUTH_MECHANISM, "GEMINI_TELEMETRY_*",
        "GOOGLE_CLOUD_PROJECT*", GOOGLE_CLOUD_LOCATION, "GOOGLE_GENAI_*"]
  set: {GEMINI_SANDBOX: "false"}
  read: [/etc/gemini-cli, ~/.agents/skills]
  servers: [mcpServers, hooks]
  guards: [hooks.BeforeTool, hooks.BeforeAgent, hooks.BeforeModel]
  apis:
    - hosts: [generativelanguage.googleapis.com:443]
      gateway: [GOOGLE_GEMINI_BASE_URL]
      keys: [GEMINI_API_KEY, GEMINI_CLI_CUSTOM_HEADERS]
    - hosts: [generativelanguage.googleapis.com:443, aiplatform.googleapis.com:443]
      gateway: [GOOGLE_GEMINI_BASE_URL, GOOGLE_VERTEX_BASE_URL]
      keys: [GOOGLE_API_KEY]
    - hosts: [cloudcode-pa.googleapis.com:443, oauth2.googleapis.com:443]
      login:
        file: oauth_creds.json
        refresh_url: https://oauth2.googleapis.com/token
        fields:
          access_token: /access_token
          refresh_token: /refresh_token
          id_token: /id_token
          expires_ms: /expiry_date
  dirs:
    - path: .gemini
      moved_to: $GEMINI_CLI_HOME/.gemini
      variables: .env
      instructions: [GEMINI.md]
      read: [agents, commands, extensions, hooks, policies, skills]
      kept: [tmp, history, projects.json, installation_id, state.json]
      files:
        oauth_creds.json: {login: true}
        google_accounts.json: {}
        mcp-server-enablement.json: {}
        policy_integrity.json: {}
        trusted_hooks.json: {}
        trustedFolders.json: {remembered: ["*"]}
        settings.json:
          set: {tools: {sandbox: false}}
          sandbox:
            "off": {security: {toolSandboxing: false}}
            in_workspace: [.gemini/settings.json]
          remembered: [security.auth.selectedType, ui.theme]

opencode:
  network: [opencode.ai:443, models.opencode.ai:443]
  env: ["OPENCODE_DISABLE_*", OPENCODE_PERMISSION]
  set: {OPENCODE_DISABLE_AUTOUPDATE: "true"}
  read: [/etc/opencode, ~/.agents/skills, ~/.claude/CLAUDE.md, ~/.claude/skills]
  servers: [mcp, provider]
  apis:
    - hosts: [opencode.ai:443]
      keys: [OPENCODE_API_KEY, opencode.key]
    - hosts: [api.anthropic.com:443]
      gateway: [ANTHROPIC_BASE_URL, anthropic.options.baseURL]
      keys: [ANTHROPIC_API_KEY, anthropic.key, anthropic.options.apiKey]
    - hosts: [api.openai.com:443, chatgpt.com:443]
      gateway: [OPENAI_BASE_URL, openai.options.baseURL]
      keys: [OPENAI_API_KEY, openai.key, openai.options.apiKey]
      login:
        file: auth.json
        refresh_url: https://auth.openai.com/oauth/token
        fields: {access_token: /openai/access, refresh_token: /openai/refresh, expires_ms: /openai/expires}
    - hosts: [generativelanguage.googleapis.com:443]
      gateway: [google.options.baseURL]
      keys: [GEMINI_API_KEY, GOOGLE_GENERATIVE_AI_API_KEY, google.key, google.options.apiKey]
    - hosts: [openrouter.ai:443]
      gateway: [openrouter.options.baseURL]
      keys: [OPENROUTER_API_KEY, openrouter.key, openrouter.options.apiKey]
  dirs:
    - path: .config/opencode
      moved_to: $XDG_CONFIG_HOME/opencode
      read: [AGENTS.md, agent, agents, command, commands, plugin, plugins, skill, skills, themes, tool, tools,
             node_modules, package.json, package-lock.json, bun.lock]
      files: {opencode.json: {}, opencode.jsonc: {}, config.json: {}, tui.json: {}}
    - path: .local/share/opencode
      moved_to: $XDG_DATA_HOME/opencode
      kept: ["opencode.db*", snapshot, storage, tool-output]
      files:
        auth.json: {login: true}
        mcp-auth.json: {login: true}
    - path: .cache/opencode
      moved_to: $XDG_CACHE_HOME/opencode
      read: [bin, models.json, node_modules, packages]
    - path: .local/state/opencode
      kept: ["*.json", "*.jsonl"]
