# How a task comes to trust the authority of its run, when the relay reads some of its requests.

# The machine's roots are in the first of these that exists.
bundles: [/etc/ssl/certs/ca-certificates.crt, /etc/pki/tls/certs/ca-bundle.crt, /etc/ssl/ca-bundle.pem,
          /etc/ssl/cert.pem]

# Each is set to a file of the machine's roots, the user's own and that authority.
variables:
  - SSL_CERT_FILE                       # OpenSSL, Go, uv
  - NIX_SSL_CERT_FILE
  - CURL_CA_BUNDLE
  - GIT_SSL_CAINFO                      # git on GnuTLS reads none of the others
  - CARGO_HTTP_CAINFO
  - REQUESTS_CA_BUNDLE
  - PIP_CERT
  - CONDA_SSL_VERIFY
  - HTTPLIB2_CA_CERTS
  - AWS_CA_BUNDLE
  - GRPC_DEFAULT_SSL_ROOTS_FILE_PATH
  - DENO_CERT

# Each is set to a file without the machine's roots, which these programs have their own copy of.
additions: [NODE_EXTRA_CA_CERTS]

# Set as `variables` are, but only where the user has set them. Otherwise they would only slow npm down.
overrides: [npm_config_cafile, NPM_CONFIG_CAFILE]
