"""Walks through every page of the console, and compares what it shows with PostgreSQL.

console.py CONSOLE_URL PASSWORD READER_ROLE WAREHOUSE_URL
"""

import re
import shutil
import sys
from typing import Any

import psycopg
from playwright.sync_api import ConsoleMessage, Locator, Page, expect, sync_playwright

PATIENCE_MS = 90_000
CUBE = '<b id="x">a/b</b> 100%'
LOOKUP = "<script>alert(1)</script>"
REGION = "<img src=x onerror=alert(2)>"
RULE = "<u>web</u>"
BY_REGION = f'SELECT "{REGION}", sum(amount) FROM sales JOIN "{LOOKUP}" USING (store_id) GROUP BY 1 ORDER BY 1'
BY_CHANNEL = "SELECT channel, sum(amount) FROM sales WHERE channel <> '<hr>' GROUP BY 1 ORDER BY 1"

Warehouse = psycopg.Connection[tuple[Any, ...]]


def card(page: Page, title: str) -> Locator:
    return page.get_by_role("region", name=title, exact=True)


def press(within: Page | Locator, label: str) -> None:
    within.get_by_role("button", name=label, exact=True).click()


def confirm(page: Page, label: str) -> None:
    press(page.get_by_role("dialog"), label)
    expect(page.get_by_role("dialog")).to_have_text([])


def go(page: Page, title: str) -> None:
    page.locator("aside").get_by_role("link", name=title, exact=True).click()
    expect(page.locator("h1")).to_have_text(title)


def open_cube(page: Page) -> None:
    go(page, "Cubes")
    page.get_by_role("link", name=CUBE).click()
    expect(page.locator("h1")).to_contain_text(CUBE)


def log_in(page: Page, role: str, password: str) -> None:
    page.get_by_label("Role").fill(role)
    page.get_by_label("Password").fill(password)
    press(page, "Log in")


def run(page: Page, sql: str) -> None:
    go(page, "SQL")
    page.get_by_role("textbox", name="SQL").fill(sql)
    page.keyboard.press("Control+Enter")


def expect_answer(page: Page, sql: str, route: str, rows: list[tuple[Any, ...]]) -> None:
    run(page, sql)
    expect(card(page, "Route").locator(".badge")).to_have_text(route)
    expect(card(page, "Result").locator("td")).to_have_text([str(value) for row in rows for value in row])


def design(page: Page) -> None:
    go(page, "Designer")
    page.get_by_label("Fact table").select_option(label="public.sales (1.2K rows)")
    page.get_by_label("Cube name").fill(CUBE)
    press(card(page, "Joins"), LOOKUP)
    press(card(page, LOOKUP).get_by_role("row").filter(has_text=REGION), "dimension")
    press(card(page, "sales").get_by_role("row").filter(has_text="amount"), "sum")
    page.get_by_label("Computed dimension").fill("gate(sales.amount) AS parity")
    page.keyboard.press("Enter")
    expect(card(page, "Statement")).to_contain_text("PARTITION BY sales.day")
    expect(card(page, "Estimate").locator("[aria-busy]")).to_have_count(0)
    expect(card(page, "Estimate").locator("dd")).to_have_text([re.compile(r"\d")] * 4)
    press(page, "Create cube")
    confirm(page, "Create")

    expect(page.locator("h1")).to_have_text(f"{CUBE}ready")
    expect(card(page, "Model").locator(".lookup")).to_contain_text(LOOKUP)
    expect(card(page, "Model").locator(".lookup")).to_contain_text(REGION)
    expect(card(page, "Segments").get_by_role("listitem").first).to_be_visible()
    expect(card(page, "Cuboids")).to_contain_text(REGION)


def fix_a_miss(page: Page, warehouse: Warehouse) -> None:
    expect_answer(page, BY_REGION, "cube", warehouse.execute(BY_REGION).fetchall())
    by_channel = warehouse.execute(BY_CHANNEL).fetchall()
    expect_answer(page, BY_CHANNEL, "upstream", by_channel)

    go(page, "Queries")
    for view, text in [("From cubes", LOOKUP), ("Recommendations", "channel"), ("Recent", "'<hr>'")]:
        page.get_by_role("link", name=view).click()
        expect(page.locator(".tabs [aria-current]")).to_have_text(view)
        expect(page.get_by_role("table")).to_contain_text(text)

    go(page, "Overview")
    expect(card(page, "Hit rate").locator(".headline")).to_have_text("50% of 2 queries")
    slowest = card(page, "Slowest forwarded queries")
    expect(slowest).to_contain_text(f'is not a dimension of cube "{CUBE}"')
    press(slowest, "Apply fix")
    confirm(page, "Run")
    open_cube(page)
    expect(card(page, "Model").locator(".fact")).to_contain_text("channel")
    expect(page.locator("h1")).to_have_text(f"{CUBE}ready")
    expect_answer(page, BY_CHANNEL, "cube", by_channel)


def stop_and_retry_a_job(page: Page, warehouse: Warehouse) -> None:
    open_cube(page)
    warehouse.execute("SELECT pg_advisory_lock(1)")
    press(page, "Refresh")
    page.get_by_role("dialog").get_by_label("Read").select_option("full")
    confirm(page, "Refresh")
    go(page, "Jobs")
    running = card(page, "Under way").get_by_role("row").filter(has_text="full refresh")
    expect(running.get_by_role("progressbar")).to_be_visible()
    press(running, "Stop")
    confirm(page, "Stop")
    finished = card(page, "Finished").get_by_role("row").filter(has_text="full refresh")
    press(finished.filter(has_text="canceled"), "Retry")
    confirm(page, "Retry")
    expect(running).to_be_visible()
    warehouse.execute("SELECT pg_advisory_unlock(1)")
    expect(finished.filter(has_text="done")).to_be_visible()


def add_rule(page: Page, reader: str) -> None:
    go(page, "Access")
    press(page, "New rule")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name", exact=True).fill(RULE)
    dialog.get_by_label("Role", exact=True).fill(reader)
    dialog.get_by_label("Only these rows").fill("channel = 'c1'")
    dialog.get_by_label("FORCE").check()
    press(dialog, "Continue")
    expect(dialog).to_contain_text("CREATE POLICY")
    confirm(page, "Continue")
    expect(card(page, "Rules")).to_contain_text(RULE)
    card(page, "By role").get_by_role("link", name=reader).click()
    expect(card(page, "By role").get_by_role("table")).to_contain_text("'c1'")
    open_cube(page)
    expect(page.locator("h1")).to_have_text(f"{CUBE}ready")


def visit_as_reader(page: Page, warehouse: Warehouse) -> None:
    expect(page.locator("aside nav a")).to_have_text(["Cubes", "Access", "SQL"])
    expect_answer(page, BY_CHANNEL, "cube", warehouse.execute(BY_CHANNEL).fetchall()[1:])
    run(page, "SHOW JOBS")
    expect(page.get_by_role("alert")).to_contain_text("permission denied")


def verify_and_drop(page: Page) -> None:
    open_cube(page)
    press(page, "Verify")
    press(page.get_by_role("dialog"), "Verify")
    expect(page.get_by_role("dialog").locator(".badge").first).to_have_text("ok")
    confirm(page, "Close")
    press(page.locator("main header").first, "Drop")
    confirm(page, "Drop")
    expect(page.locator("main")).to_contain_text("There is no cube yet")


def is_fault(line: ConsoleMessage) -> bool:
    """The browser also logs each refusal of the API as an error."""
    return line.type == "error" and "/api/" not in line.location["url"]


def watch(page: Page, url: str) -> list[str]:
    """Collects what must never happen."""
    faults: list[str] = []
    page.on("dialog", lambda dialog: faults.append(f"a script ran: {dialog.message}"))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: faults.append(line.text) if is_fault(line) else None)
    page.on("request", lambda request: None if request.url.startswith(url) else faults.append(request.url))
    return faults


def main(url: str, password: str, reader: str, warehouse_url: str) -> None:
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, psycopg.connect(warehouse_url, autocommit=True) as warehouse:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(reduced_motion="reduce")
        page.set_default_timeout(PATIENCE_MS)
        faults = watch(page, url)
        page.goto(url)
        log_in(page, "postgres", "a guess")
        expect(page.get_by_role("alert")).to_contain_text("local-password")
        log_in(page, "postgres", password)
        design(page)
        fix_a_miss(page, warehouse)
        stop_and_retry_a_job(page, warehouse)
        add_rule(page, reader)
        press(page, "Log out")
        log_in(page, reader, password)
        visit_as_reader(page, warehouse)
        press(page, "Log out")
        log_in(page, "postgres", password)
        verify_and_drop(page)
        assert not faults, faults


if __name__ == "__main__":
    main(*sys.argv[1:])
