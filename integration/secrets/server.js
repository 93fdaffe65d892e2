// An API, a git host and a private registry. Each request is written to `seen`, as a line of JSON.
const [child, crypto, fs, http, http2, zlib] = ["child_process", "crypto", "fs", "http", "http2", "zlib"].map(require);
const TOKEN = fs.readFileSync("token", "utf8");
const pause = () => new Promise((done) => setTimeout(done, 3));
const read = async (stream) => Buffer.concat(await stream.toArray());

function see(request, body = "") {
  const { method, url, headers, httpVersion } = request;
  const basic = Buffer.from(headers.authorization?.match(/^Basic (.*)/)?.[1] ?? "", "base64").toString();
  const head = [url, basic, ...Object.values(headers)].join(" ");
  const [host, authorized] = [headers[":authority"] ?? headers.host, head.includes(TOKEN)];
  fs.appendFileSync("seen", JSON.stringify({ method, host, url, authorized, httpVersion, headers, body }) + "\n");
  return authorized;
}

async function echo(request, reply, how) {
  const text = Buffer.from(`<${request.headers.authorization}>`);
  const coding = { gzip: zlib.gzipSync, deflate: zlib.deflateSync, br: zlib.brotliCompressSync }[how.split("-")[0]];
  const bytes = coding ? coding(text) : text;
  reply.setHeader("x-echo", text.toString());
  if (coding) reply.setHeader("content-encoding", how.split("-")[0]);
  if (!how.endsWith("split")) return reply.end(bytes);
  for (const byte of bytes) await pause(reply.write(Buffer.of(byte)));
  reply.end();
}

// A file that holds the token, as an index with the token in its URLs does.
function ranged(request, reply) {
  const text = `${"-".repeat(100)}${TOKEN}${"-".repeat(100)}`;
  const [, first, last] = (request.headers.range ?? request.headers["x-range"])?.match(/^bytes=(\d*)-(\d*)$/) ?? [];
  if (first === undefined) return reply.end(text);
  const [start, end] = first ? [+first, Math.min(last || Infinity, text.length - 1)] : [Math.max(text.length - last, 0), text.length - 1];
  if (start > end) return reply.writeHead(416, { "content-range": `bytes */${text.length}` }).end();
  reply.writeHead(206, { "content-range": `bytes ${start}-${end}/${text.length}`, "content-length": end + 1 - start }).end(text.slice(start, end + 1));
}

function git(request, reply, body) {
  const [path, query = ""] = request.url.slice("/git".length).split("?");
  const env = { PATH: process.env.PATH, GIT_PROJECT_ROOT: "www", GIT_HTTP_EXPORT_ALL: "", REMOTE_USER: "me",
    GIT_CONFIG_GLOBAL: `${process.cwd()}/gitconfig`, PATH_INFO: path, QUERY_STRING: query, REQUEST_METHOD: request.method,
    CONTENT_TYPE: request.headers["content-type"] ?? "" };
  const output = child.execFileSync("git", ["http-backend"], { env, input: body, maxBuffer: Infinity });
  const end = output.indexOf("\r\n\r\n");
  reply.setHeader("content-type", output.toString("latin1", 0, end).match(/Content-Type: (.*)/)[1]);
  reply.end(output.subarray(end + 4));
}

function file(reply, path) {
  const isDir = fs.statSync(path, { throwIfNoEntry: false })?.isDirectory();
  if (isDir === undefined) return reply.writeHead(404).end();
  reply.setHeader("content-type", isDir ? "text/html" : "application/json");
  reply.end(fs.readFileSync(isDir ? `${path}/index.html` : path));
}

function grpc(request, reply) {
  const text = `${see(request) ? "authorized" : "stranger"} ${request.headers.authorization}`;
  reply.writeHead(200, { "content-type": "application/grpc" });
  request.once("data", () => {
    reply.write(Buffer.concat([Buffer.of(0, 0, 0, 0, text.length + 2, 10, text.length), Buffer.from(text)]));
    reply.addTrailers({ "grpc-status": "0", "x-echo": text });
    reply.end();
  });
}

async function serve(request, reply) {
  if (request.headers["content-type"]?.startsWith("application/grpc")) return grpc(request, reply);
  const body = await read(request);
  const authorized = see(request, body.toString("latin1", 0, 200));
  const [, first, second = ""] = request.url.split(/[/?]/);
  if (first == "open") return reply.end(`open ${body.length}\n`);
  if (first == "session") return reply.writeHead(200, { "set-cookie": "id=Session42; Path=/; HttpOnly" }).end();
  if (first == "ranged") return ranged(request, reply);
  if (first == "say") return reply.write(`no such ${second}`), reply.end();
  if (first == "escaped") return reply.end(second == "lower" ? TOKEN.toLowerCase() : TOKEN.replace("_", "&#95;"));
  if (first == "cookie") return reply.writeHead(200, { "set-cookie": "own=1; Secure" }).end();
  if (!authorized) return reply.writeHead(401, { "www-authenticate": 'Basic realm="test"' }).end("stranger\n");
  if (first == "echo") return echo(request, reply, second);
  if (first == "redirect") return reply.writeHead(302, { location: `https://other.test/open?${request.headers.authorization.slice(7)}` }).end();
  if (first == "silent") return;
  if (first == "stream") return reply.write(second || "data: first\n\n");
  if (first == "git") return git(request, reply, body);
  if (first == "r" && request.method.match(/GET|HEAD/)) return file(reply, `www/${decodeURIComponent(request.url.replace(`/${TOKEN}`, "").split("?")[0].slice(3))}`);
  reply.end(first == "r" ? "{}" : "authorized\n");
}

// Answers with one message in two fragments, which cut the token in two.
function websocket(request, socket) {
  const text = Buffer.from(`${see(request) ? "authorized" : "stranger"} ${request.headers.authorization}`);
  const accept = crypto.createHash("sha1").update(request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
  socket.write(`HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept.digest("base64")}\r\n\r\n`);
  const frame = (first, part) => Buffer.concat([Buffer.of(first, part.length), part]);
  socket.on("error", () => {}).once("data", () => socket.end(Buffer.concat([frame(0x01, text.subarray(0, -9)), frame(0x80, text.subarray(-9))])));
}

const answer = (request, reply) => serve(request, reply).catch(() => reply.destroy());
const secure = (name) => http2.createSecureServer({ allowHTTP1: true, key: fs.readFileSync(`${name}.key`), cert: fs.readFileSync(`${name}.pem`) }, answer);
const servers = { 443: secure("server"), 8443: secure("itself"), 80: http.createServer(answer), 8080: http2.createServer(answer) };
const listening = Object.entries(servers).map(([port, server]) => new Promise((done) => server.on("upgrade", websocket).listen(port, "127.0.0.1", done)));
fs.writeFileSync("gitconfig", "[safe]\ndirectory = *\n");
fs.writeFileSync("seen", "");
Promise.all(listening).then(() => console.log("ready"));
process.stdin.on("end", () => process.exit()).resume();
