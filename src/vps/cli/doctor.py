"""`vps doctor`."""

import json
from dataclasses import asdict

import typer

from vps.cli.console import out
from vps.cli.flags import CONFIG, Flags, JsonFlag, with_flags

app = typer.Typer()


@app.command()
@with_flags("model", *CONFIG)
def doctor(flags: Flags, as_json: JsonFlag = False) -> None:
    """Check a model in a few calls, and print the settings to use with it."""
    from vps.background import wait
    from vps.models.checkup import Finding, check_model
    from vps.settings import load_settings

    settings = load_settings(**flags)
    findings: list[Finding] = []

    async def check() -> None:
        async for finding in check_model(settings):
            findings.append(finding)
            if not as_json:
                out.print(f"{finding.verdict:<8}{finding.check:<15}{finding.detail}")

    wait(check())
    failed = findings[-1].verdict == "failed"
    advice = {key: value for finding in findings for key, value in finding.advice.items()}
    if as_json:
        print(json.dumps({"checks": list(map(asdict, findings)), "settings": advice}))
    elif not failed:
        out.print("\n# Settings to use: save them as a file, and name it with --config.")
        for key, value in sorted(advice.items()):
            out.print(f"{key} = {json.dumps(value, ensure_ascii=False)}")
    raise typer.Exit(1 if failed else 0)
