// A scripted model that speaks each agent's protocol, a service that refreshes logins, and an npm registry.
//
// `script.json` holds a prompt and a list of tool calls. The number of results that follow that prompt in
// a request selects the next call. Each request is appended to `seen`, with those results.
const fs = require('fs');
const zlib = require('zlib');

const events = list => list.map(it => `${it.type ? `event: ${it.type}\n` : ''}data: ${JSON.stringify(it)}\n\n`).join('');
const text = it => typeof it === 'string' ? it : Array.isArray(it) ? it.map(text).join('\n') : it?.text ?? JSON.stringify(it);
const parts = it => Array.isArray(it) ? it : [it];

const anthropic = {
  items: body => body.messages.flatMap(it => parts(it.content)),
  result: it => it.type === 'tool_result' ? text(it.content) : undefined,
  reply: (call, id) => events([
    {type: 'message_start', message: {id: `msg_${id}`, type: 'message', role: 'assistant', model: 'scripted', content: [], usage: {input_tokens: 1, output_tokens: 1}}},
    {type: 'content_block_start', index: 0, content_block: call ? {type: 'tool_use', id: `toolu_${id}`, name: call.tool, input: {}} : {type: 'text', text: ''}},
    {type: 'content_block_delta', index: 0, delta: call ? {type: 'input_json_delta', partial_json: JSON.stringify(call.input)} : {type: 'text_delta', text: 'done'}},
    {type: 'content_block_stop', index: 0},
    {type: 'message_delta', delta: {stop_reason: call ? 'tool_use' : 'end_turn'}, usage: {output_tokens: 1}},
    {type: 'message_stop'},
  ]),
};

const responses = {
  items: body => body.input,
  result: it => it.type?.endsWith('_call_output') ? text(it.output) : undefined,
  reply: (call, id) => {
    const item = (call, index) => {
      const named = call && {call_id: `call_${id}${index}`, name: call.tool, namespace: call.namespace};
      return !call ? {type: 'message', role: 'assistant', id: `msg_${id}`, content: [{type: 'output_text', text: 'done'}]}
        : typeof call.input === 'string' ? {type: 'custom_tool_call', ...named, input: call.input}
        : {type: 'function_call', ...named, arguments: JSON.stringify(call.input)};
    };
    return events([
      {type: 'response.created', response: {id}},
      // A list of calls is one batch.
      ...parts(call).map(item).map(item => ({type: 'response.output_item.done', item})),
      {type: 'response.completed', response: {id, usage: {input_tokens: 1, output_tokens: 1, total_tokens: 2}}},
    ]);
  },
};

const google = {
  items: body => (body.request ?? body).contents.flatMap(it => it.parts),
  result: it => it.functionResponse && text(it.functionResponse.response.output ?? it.functionResponse.response.error),
  reply: (call, _, body) => {
    const part = call ? {functionCall: {name: call.tool, args: call.input}} : {text: 'done'};
    const response = {candidates: [{content: {role: 'model', parts: [part]}, finishReason: 'STOP'}], usageMetadata: {totalTokenCount: 2}};
    return events([body.request ? {response} : response]);
  },
};

const chat = {
  items: body => body.messages,
  result: it => it.role === 'tool' ? text(it.content) : undefined,
  reply: (call, id) => {
    const calls = call && [{index: 0, id: `call_${id}`, type: 'function', function: {name: call.tool, arguments: JSON.stringify(call.input)}}];
    const choice = {index: 0, delta: call ? {tool_calls: calls} : {content: 'done'}, finish_reason: call ? 'tool_calls' : 'stop'};
    return `${events([{id, choices: [choice]}])}data: [DONE]\n\n`;
  },
};

const protocols = [[/\/messages$/, anthropic], [/\/responses$/, responses], [/:streamGenerateContent$/, google], [/\/chat\/completions$/, chat]];

// Each refresh token works once, as Codex's and Claude Code's do.
function refresh(raw) {
  const login = JSON.parse(fs.readFileSync('login.json', 'utf8'));
  const given = raw.startsWith('{') ? JSON.parse(raw) : Object.fromEntries(new URLSearchParams(raw));
  const [now, next] = login;
  if (!next || given.refresh_token !== now.refresh_token) return [400, {error: 'invalid_grant'}];
  fs.writeFileSync('login.json', JSON.stringify(login.slice(1)));
  return [200, {token_type: 'Bearer', expires_in: 3600, scope: given.scope, ...next}];
}

function answer(request, raw, seen) {
  const path = request.url.split('?')[0];
  if (path.startsWith('/npm/')) return fs.existsSync(`.${path}`) ? [200, fs.readFileSync(`.${path}`)] : [404, {}];
  if (path.endsWith('/token')) return refresh(raw);
  if (path.endsWith(':loadCodeAssist')) return [200, {currentTier: {id: 'free-tier'}, cloudaicompanionProject: 'project'}];
  if (path.endsWith('/tokeninfo')) return [200, {expires_in: 3600, scope: 'all'}];
  const protocol = protocols.find(([pattern]) => pattern.test(path))?.[1];
  if (!protocol || request.method !== 'POST') return [404, {error: 'no such path'}];
  const body = JSON.parse(raw);
  const {prompt, calls} = JSON.parse(fs.readFileSync('script.json', 'utf8'));
  const items = protocol.items(body);
  const start = items.findIndex(it => JSON.stringify(it).includes(prompt));
  const results = items.slice(start).map(protocol.result).filter(it => it !== undefined);
  const isTurn = start >= 0 && (body.request ?? body).tools?.length > 0;
  if (isTurn) seen.results = results;
  // `$1` stands for what a call's `from` matches in the results before it.
  let call = isTurn ? calls[results.length] : undefined;
  if (call?.from) call = JSON.parse(JSON.stringify(call).replaceAll('$1', results.join().match(call.from)?.[1]));
  return [200, protocol.reply(call, crypto.randomUUID().replaceAll('-', ''), body)];
}

async function serve(request, response) {
  const chunks = [];
  try {
    for await (const chunk of request) chunks.push(chunk);
  } catch {
    // An agent may exit in the middle of a request. Uncaught, that would end this server.
    return;
  }
  const bytes = Buffer.concat(chunks);
  const raw = (request.headers['content-encoding'] === 'gzip' ? zlib.gunzipSync(bytes) : bytes).toString();
  const seen = {url: request.url, headers: request.headers, body: raw};
  const [status, reply] = answer(request, raw, seen);
  fs.appendFileSync('seen', `${JSON.stringify({...seen, status})}\n`);
  const isStream = typeof reply === 'string';
  response.writeHead(status, {'content-type': isStream ? 'text/event-stream' : 'application/json'});
  response.end(isStream || Buffer.isBuffer(reply) ? reply : JSON.stringify(reply));
}

fs.writeFileSync('seen', '');
const tls = {key: fs.readFileSync('server.key'), cert: fs.readFileSync('server.pem')};
const servers = [[require('http').createServer(serve), 8080], [require('https').createServer(tls, serve), 443]];
Promise.all(servers.map(([server, port]) => new Promise(done => server.listen(port, '127.0.0.1', done))))
  .then(() => console.log('ready'));
process.stdin.on('end', () => process.exit()).resume();
