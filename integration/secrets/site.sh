# Runs in fresh network and mount namespaces, whose loopback holds every server and leads nowhere.
set -eu
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
echo '127.0.0.1 localhost api.test other.test misnamed.test' >hosts
echo 'hosts: files' >nsswitch.conf
for file in hosts nsswitch.conf; do mount --bind $file /etc/$file; done
new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "$@" 2>/dev/null; }
names=subjectAltName=DNS:api.test,DNS:other.test,DNS:localhost,IP:127.0.0.1
new -subj /CN=root -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem
new -subj /CN=server -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext $names \
  -keyout server.key -out server.pem
new -subj /CN=itself -addext $names -keyout itself.key -out itself.pem
exec node server.js
