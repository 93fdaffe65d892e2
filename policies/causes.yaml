# What the summary of a failed task may blame, beside denials and hidden files.

# Variables that no task misses: the shell's and the desktop's own, and those that Pinfold replaces.
unremarkable: [_, SHLVL, PWD, OLDPWD, PS?, MAIL, HOSTNAME, EDITOR, VISUAL, PAGER, LS_COLORS, TMP, TEMP,
               TMPDIR, "XDG_*", "*_proxy", "*_PROXY", "*_HOME", "PINFOLD*", DEBIAN_FRONTEND]

# Files that mention a variable without reading it.
prose: ["*.md", "*.rst", "*.txt", "*.lock", "*-lock.*", "LICENSE*", "README*", "CHANGE*", pinfold.yaml, ota.yaml]

# What a program leaves in the task's home, and what that suggests.
signs:
  - in_home: [.config/chromium, .config/google-chrome, .config/google-chrome-for-testing, .config/Electron]
    cause: >-
      Chromium ran, and its own sandbox cannot start inside this one; give it `--no-sandbox`
