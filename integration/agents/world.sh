# Runs in fresh network and mount namespaces, whose loopback answers for every name and leads nowhere.
set -eu
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
names='gateway.test tools.test api.anthropic.com platform.claude.com api.openai.com auth.openai.com chatgpt.com
  generativelanguage.googleapis.com cloudcode-pa.googleapis.com oauth2.googleapis.com'
echo 127.0.0.1 localhost $names >hosts
echo 'hosts: files' >nsswitch.conf
for file in hosts nsswitch.conf; do mount --bind $file /etc/$file; done
new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "$@" 2>/dev/null; }
new -subj /CN=root -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem
new -subj /CN=server -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
  -addext "subjectAltName=$(printf DNS:%s, $names)DNS:localhost" -keyout server.key -out server.pem
exec node model.js
