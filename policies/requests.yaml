# What the relay looks for in the requests that it reads. Names are in lower case, and `*` stands for
# any text.

# On a host that has a secret, these may hold that secret's placeholder and no other login.
login_headers: [authorization, "*api-key", "*apikey", "*auth-token", "*auth-key", "*access-token",
                private-token, job-token, deploy-token, x-vault-token, x-jfrog-art-api]
login_parameters: [access_token, private_token, job_token, auth_token, api_key, apikey, api-key]

# With these a server may act on another method or path than the one that was judged.
overriding_headers: [x-http-method, x-http-method-override, x-method-override, x-original-method,
                     x-original-url, x-original-uri, x-rewrite-url, x-forwarded-uri,
                     x-forwarded-prefix, x-forwarded-host]
overriding_parameters: [_method, x-http-method-override, $httpmethod, $method]
