"""Drives `pinfold mcp` with the official client. Arguments: the binary, and how to connect."""

import sys
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return result.is_error, result.structured_content, result.content[0].text


async def lists_and_explains(client):
    tools = {tool.name for tool in (await client.list_tools()).tools}
    assert {"list_tasks", "run_task", "explain_task", "read_receipt"} <= tools, tools
    _, listed, _ = await call(client, "list_tasks")
    profile = listed["capability_profile"]
    assert [lane["name"] for lane in profile["refused_tasks"]] == ["publish"], profile
    failed, explained, _ = await call(client, "explain_task", task="publish")
    assert not failed and not explained["admission"]["agent"]["admitted"], explained


async def runs(client):
    failed, receipt, text = await call(client, "run_task", task="greet", inputs={"name": "you"})
    assert not failed and receipt["stdout"] == "hello you\n" and "hello you" in text, receipt
    _, stored, _ = await call(client, "read_receipt", id=receipt["id"])
    assert stored["lane"] == "agent" and stored["steps"][0]["probes"]["verdict"] == "PASS", stored

    failed, receipt, text = await call(client, "run_task", task="flood")
    assert failed and receipt["exit_code"] == 3 and len(text) < 40_000
    assert receipt["stdout"].startswith("1\n2\n") and receipt["stdout"].endswith("\n500000\n")
    assert receipt["bytes_left_out"] > 3_000_000

    for _ in range(2):
        failed, _, text = await call(client, "run_task", task="alone")
        assert not failed, text


async def runs_commands(client):
    failed, _, text = await call(client, "run_command", command="cat > ~/note", input="kept")
    assert not failed, text
    failed, result, text = await call(client, "run_command", command="cat ~/note; [[ a == b ]]")
    assert failed and result["exit_code"] == 1 and result["stdout"] == "kept", result
    assert text == f"kept\n[exit 1, receipt {result['id']}]", text


async def is_refused(client):
    failed, receipt, _ = await call(client, "run_task", task="publish")
    assert failed and receipt["refusal"]["reason_family"] == "requested_task_not_safe", receipt
    assert not receipt["execution_started"]
    for widening in ["agent", "lane", "file", "cwd", "policy", "network", "unconfined", "actor"]:
        failed, _, text = await call(client, "run_task", task="publish", **{widening: "x"})
        assert failed and "unknown field" in text, text
    failed, _, text = await call(client, "run_task", task="alone", args=["-x"])
    assert failed and "pass_args" in text, text


async def requests(client):
    asked = {"task": "publish", "reason": "the release is ready", "duration": "30m"}
    failed, filed, text = await call(client, "request_approval", **asked)
    assert not failed and "Nothing ran" in text, text
    assert filed["status"] == "pending_approval" and filed["duration_seconds"] == 1800, filed
    failed, _, text = await call(client, "run_task", task="publish")
    assert failed and filed["id"] in text, text
    failed, _, text = await call(client, "request_approval", **asked, actor="someone")
    assert failed and "unknown field" in text, text


async def cancels(client):
    with anyio.CancelScope() as scope:

        async def on_progress(progress, total, message):
            if message == "under way":
                scope.cancel()

        await client.call_tool("run_task", {"task": "slow"}, progress_callback=on_progress)
    assert scope.cancelled_caught
    while (receipt := (await call(client, "read_receipt", id="last"))[1])["status"] == "running":
        await anyio.sleep(0.02)
    assert receipt["subject"]["name"] == "slow" and receipt["exit_code"] == 143, receipt


async def main(binary, mode):
    args = ["mcp", "--commands", "--actor", "bot"]
    server = StdioServerParameters(command=binary, args=args, cwd=Path.cwd())
    with anyio.fail_after(90):
        async with Client(server, mode=mode) as client:
            for step in [lists_and_explains, runs, runs_commands, is_refused, requests, cancels]:
                await step(client)
                print(step.__name__)


anyio.run(main, *sys.argv[1:])
