# What `exec --profile NAME` grants a known agent: its API, and its own login.
#
# An agent's folder also holds hooks and tool servers, which the agent runs unconfined when it is
# next started without Pinfold, and the transcripts of other projects. So the folder itself is never
# granted. Inside it is empty and writable, ends with the shell, and holds only:
#
#   login   the real file, writable in place, because a refreshed token must outlive the shell
#   read    the real file or folder, read-only
#   copied  a copy; with a list, only those keys of its JSON object
#
# `moved_by` is the variable with which a user moves `dir`. A path that starts with `~` lies
# beside the folder until that variable is set, and then in it.

claude:
  network:
    - api.anthropic.com:443
    - platform.claude.com:443     # refreshes the login
    - console.anthropic.com:443   # the same, for older versions
  env: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN, ANTHROPIC_MODEL, CLAUDE_CODE_OAUTH_TOKEN]
  dir: .claude
  moved_by: CLAUDE_CONFIG_DIR
  login: [.credentials.json]
  read: [CLAUDE.md, agents, commands, rules, skills]
  copied:
    settings.json: []
    # The rest of this file lists other projects, and the keys of tool servers.
    ~/.claude.json: [hasCompletedOnboarding, oauthAccount, primaryApiKey, customApiKeyResponses, theme, userID]

codex:
  network:
    - api.openai.com:443
    - chatgpt.com:443             # the API of a ChatGPT login
    - auth.openai.com:443         # refreshes the login
  env: [OPENAI_API_KEY, CODEX_API_KEY]
  dir: .codex
  moved_by: CODEX_HOME
  login: [auth.json]
  read: [AGENTS.md, prompts, rules]
  copied:
    config.toml: []

gemini:
  network:
    - generativelanguage.googleapis.com:443
    - cloudcode-pa.googleapis.com:443   # the API of a Google login
    - oauth2.googleapis.com:443         # refreshes the login
  env: [GEMINI_API_KEY, GEMINI_MODEL, GOOGLE_API_KEY, GOOGLE_CLOUD_PROJECT]
  dir: .gemini
  login: [oauth_creds.json]
  read: [GEMINI.md, commands, skills]
  copied:
    settings.json: []
    google_accounts.json: []
