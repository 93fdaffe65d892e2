# What a task gets of a settings file. Names are compared in lower case without `-`, `_` and `.`, and
# `*` in a pattern stands for any text.
#
# Of the user's and the machine's settings for a toolchain, only these stay: the `harmless` ones, and
# any other whose value is a switch, a small number, an HTTP URL or a granted variable. A project's
# file, which a task may edit, loses only what `words`, `names` and `sections` say is a credential.

harmless: [
  # Where packages come from, and where files are
  "*registry", "*registryserver", "*url", "*index", "*mirror", "*mirrorof", repository, indexservers,
  findlinks, trustedhost, "*channels", channelalias, replacewith, protocol, directory, default, path,
  git, branch, tag, rev, paths, "*home", "*dir", prefix, python, scope, http, https, file, email,
  # How a tool behaves
  "*level", "*strategy", "*mode", "*format", "*encoding", "*version", "*timeout", "*priority", "*linker",
  "*hoistpattern", "*importmethod", "*shell", "*console", "*problems", "*color", access, omit, include,
  saveprefix, before, resolution, prerelease, excludenewer, pythonpreference, pythondownloads,
  keyringprovider, authenticate, allowinsecurehost, "*binary", rootuseraction, progressbar, solver,
  "*releaseage", "*releaseageexclude*", "*agegate", "*approvedpackages", "*builtdependencies", trustpolicy,
  excludenewerpackage, uploadedpriorto, sources, repositories, preferredinstall, minimumstability,
  bundlewithout, bundlewith, bundlepath, gem, install, update, "*tools", "*backends", unsafehttpwhitelist,
  "initauthor*", initlicense,
  # Compilers
  "*flags", target, runner, rustc, rustdoc, "*wrapper", optlevel, debug, splitdebuginfo, strip, lto,
  panic, inherits, vcs, when, incompatiblerustversions, cc, cxx, ar, pkgconfig,
  goproxy, gonoproxy, goprivate, gosumdb, gonosumdb, goinsecure, govcs, gotoolchain, goos, goarch,
  goamd64, goarm, goexperiment,
  # Maven's profiles, repositories and toolchains
  id, name, layout, "*layouts", "*policy", activeprofile, plugingroup, jdk, family, arch, exists,
  missing, type, vendor, "*paths", "*jvmargs",
]

# These stay while they are made of words.
plain: [value, username]
plain_sections: [alias, tool_alias, tools]

# Of `*jvmargs`, these stay, and so does any `-D` that is a switch.
jvm_arguments: ["-Xm*", "-Xss*", "-XX:[+-]*", "-XX:*Size=*", "-XX:*Level=*", "-XX:*Percentage=*",
                "-XX:*Threads=*", "--add-*", "--enable-*", -server, -ea, "-D*.encoding=*",
                -Duser.language=*, -Duser.country=*, -Duser.timezone=*, -Djavax.net.ssl.trustStore=*]

# A setting, or a URL's query, holds a credential when its name has one of these in it.
words: [token, password, passwd, passphrase, secret, credential, apikey, accesskey, privatekey,
        authorization, authident, cookie, signature]

# And so does a setting with one of these names.
names:
  - "*auth"               # npm's `_auth`
  - "*pass"
  - "*key"
  - "*keyfile"
  - certfile
  - clientcert
  - otp
  - sig
  - extraheader           # where CI checkouts leave the job's token for git

# Sections that go whole.
sections:
  - env                   # Cargo's: any variable at all, which would get round `env` grants
  - credentialalias
  - servers               # Maven's logins, but for those that name only granted variables
  - proxies
  - proxyservers
  - packagesourcecredentials  # NuGet's
  - apikeys
  - clientcertificates
  - httpbasic             # Composer's, each a map from a host to its login
  - bearer
  - githuboauth
  - gitlaboauth
  - gitlabtoken
  - bitbucketoauth
  - forgejotoken
  - customheaders
  - clientcertificate

# No secret, but wrong inside, where egress needs no proxy and caches have their usual places.
unwanted: [proxy, httpproxy, httpsproxy, noproxy, cache, cachedir, storedir, cachefolder,
           globalfolder, localrepository, pkgsdirs, gopath, gomodcache, gocache, globalpackagesfolder]

# Settings that name a file of CA certificates, which is then made readable.
certificates: [cafile, cainfo, cert, sslcainfo, sslverify, cafilepath, httpscafilepath, "*truststore"]
