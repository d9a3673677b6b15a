"""The one source of the three labs. `python generate_notebooks.py` writes them to `notebooks/`.

Each lab is a function that is read, never called. `docs/instructors.md` explains the markers.
"""
# An exercise's arms are alternatives, cut apart by the generator: they must not be merged.
# ruff: noqa: RET505, RET506

from nb_common import diagram, exercise, main, notebook, prose, starter, wrong


@notebook("Lab1_MCP_Server_LangGraph_Agent")
async def lab1() -> None:
    prose("""
        # Lab 1: An MCP server, an agent, and one login

        DataTech Vietnam sells electronics, and its staff want to ask an AI agent about the business. But an
        analyst may see revenue and a viewer may not. How do you build **one** agent that is safe for both?

        The **Model Context Protocol** (MCP) is a standard way for a program to offer tools and data to any
        agent. It is also the right place to decide who gets which.

        In about 45 minutes you will:

        1. log in, and turn that login into a token for one server;
        2. speak MCP, first by hand and then through its SDK;
        3. write an MCP server of your own, and an agent that uses one;
        4. try to break in, and find each attempt in the audit log.
    """)
    diagram("lab1", "A login gives a session, the session a bearer, and the bearer decides what MCP shows")
    prose("""
        Run each cell with **Shift+Enter**, an exercise's too, solved or not. The first starts the *stack*:
        real HTTP servers inside this kernel, on a free port. Any cell can be run again. Calls that wait for a
        server have `await` in front; if you ever see the word "coroutine", one is missing.
    """)
    from lib.classroom import show
    from lib.classroom.lab import start_lab

    lab = start_lab(1)
    stack = lab.stack

    prose("""
        ## 1. Who are you?

        You are Đức, an analyst. Logging in gives you a **session token**: a JSON Web Token (JWT), which is
        a few *claims* and a signature. Anyone can read the claims. Nobody can change them unnoticed.
    """)
    session = stack.login("analyst_duc", "duc123")
    show.token(session)

    prose("""
        It says who you are, and until when: after an hour, run that cell and the ones below it again. It
        does not say what you may do. Those are your **grants**, which are kept on the server, so that they
        can be withdrawn at any moment.

        ## 2. What may you do, and where?

        You never hand the session token to a server: a careless one could use it everywhere. You **derive**
        a token for that one server. It is called a **bearer**, because whoever bears it may use it.
    """)
    ANALYTICS = "datatech-analytics-mcp"

    bearer = stack.credentials.derive_mcp_token(session, ANALYTICS)
    show.token(bearer)

    prose("""
        Notice three claims. `aud` is the only URL that will take this token. `scope` lists what it allows.
        `exp` is ten minutes away.
    """)
    exercise(
        "1.1",
        """
        ### Exercise 1.1: Ask for less

        A price-list widget needs to read products and nothing else. Derive a token that is of no use for
        anything more. The check tells you how you did, and `lab.hint("1.1")` gives one more hint each time.
        """,
    )
    from lib.identity import SessionToken

    def token_for_widget(session: SessionToken) -> str:
        if starter():
            raise NotImplementedError  # Try help(stack.credentials.derive_mcp_token).
        elif wrong("also allows"):
            return stack.credentials.derive_mcp_token(session, ANALYTICS)
        elif wrong("session token opens nothing"):
            return session.token
        else:
            return stack.credentials.derive_mcp_token(session, ANALYTICS, scopes=["products:read"])

    await lab.check("1.1", token_for_widget)

    prose("""
        ## 3. What goes over the wire?

        MCP is JSON-RPC over HTTP: you post a `method` and its `params` as JSON. `_meta` says which version
        you speak, and two headers repeat the version and the method, so that a gateway can route a request
        without reading it. Here the HTTP client `httpx2` asks for the list of prompts, with no token.
    """)
    from typing import Any

    import httpx2

    url = stack.url_of(ANALYTICS)
    META = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }

    def post(method: str, params: dict[str, Any], headers: dict[str, str]) -> httpx2.Response:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": META}}
        protocol = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
        return httpx2.post(url, json=message, headers=protocol | headers, timeout=60)

    show.exchange(post("prompts/list", {}, headers={}))

    prose("""
        **401**: the server does not know who you are. Its `WWW-Authenticate` header tells a client where to
        find out how to log in. Now the same request, with the bearer.
    """)
    bearer = stack.credentials.derive_mcp_token(session, ANALYTICS)  # The first may have expired by now.
    show.exchange(post("prompts/list", {}, headers={"Authorization": f"Bearer {bearer}"}))

    exercise(
        "1.2",
        """
        ### Exercise 1.2: Call a tool by hand

        The method is `tools/call`. Its params are the tool's `name` and its `arguments`, and the header
        `Mcp-Name` must repeat the name. Use `post`, and return its response.
        """,
    )

    def call_by_hand(token: str, name: str, arguments: dict[str, Any]) -> httpx2.Response:
        if starter():
            raise NotImplementedError  # Your code here.
        elif wrong("Mcp-Name"):
            headers = {"Authorization": f"Bearer {token}"}
            return post("tools/call", {"name": name, "arguments": arguments}, headers)
        elif wrong("someone else's token"):
            headers = {"Authorization": f"Bearer {bearer}", "Mcp-Name": name}
            return post("tools/call", {"name": name, "arguments": arguments}, headers)
        else:
            headers = {"Authorization": f"Bearer {token}", "Mcp-Name": name}
            return post("tools/call", {"name": name, "arguments": arguments}, headers)

    await lab.check("1.2", call_by_hand)

    prose("""
        ## 4. What does a server offer?

        Three kinds of thing. They differ in who decides to use them.

        | | It is | Chosen by | At DataTech |
        |---|---|---|---|
        | **Tool** | a function to call | the **model** | `query_revenue` |
        | **Resource** | a document to read | the **application** | `datatech://rules` |
        | **Prompt** | a ready-made request | the **user**, from a menu | `revenue_review` |

        From here on the official SDK writes the JSON-RPC for you.
    """)
    from mcp import Client
    from mcp.client.oauth import BearerAuth

    async with Client(url, auth=BearerAuth(stack.credentials.derive_mcp_token(session, ANALYTICS))) as client:
        offered = await client.list_tools()

    show.table([{"tool": tool.name, "description": tool.description} for tool in offered.tools])

    prose("""
        A model knows a tool only by its name, this description and the JSON schema of its arguments.

        An SDK client must be opened and closed within one cell. `stack.connect` keeps one open for you, and
        derives a new bearer when the old one runs out. Its `call` takes a tool's arguments as keywords, and
        returns just the data.
    """)
    from lib.mcp_framework import McpConnection

    analytics = stack.connect(session, ANALYTICS)

    revenue = await analytics.call("query_revenue", month="December 2026")
    show.side_by_side(
        {
            "Tool": show.table(revenue["rows"]),
            "Resource": await analytics.read_resource("datatech://rules"),
            "Prompt": await analytics.get_prompt("revenue_review", {"month": "2026-12"}),
        }
    )

    prose("""
        Models make typing mistakes too. A good tool understands "hà nội" and "HN", and answers nonsense
        with an error that says what would work. An empty result would be read as "we sold nothing".
        `call_tool` is the SDK's form: a dict of arguments in, and the whole result out.
    """)
    from lib.mcp_framework.client import text_of

    result = await analytics.call_tool("query_revenue", {"region": "banana"})
    show.code(text_of(result), title=f"is_error = {result.is_error}")

    exercise(
        "1.3",
        """
        ### Exercise 1.3: Use a tool's result

        Return the name of the region with the **lowest** revenue in the given month.
        """,
    )

    async def weakest_region(connection: McpConnection, month: str) -> str:
        if starter():
            raise NotImplementedError  # Your code here.
        elif wrong("the lowest revenue"):
            revenue = await connection.call("query_revenue", month=month)
            return str(revenue["rows"][-1]["region"])
        else:
            revenue = await connection.call("query_revenue", month=month)
            return str(min(revenue["rows"], key=lambda row: row["revenue_vnd"])["region"])

    await lab.check("1.3", weakest_region)

    prose("""
        ## 5. How do you write a server?

        With one decorator for each function. The SDK makes the schema from the type hints and the description
        from the docstring. `ScopedServer` is the SDK's `MCPServer` with one more rule: everything names the
        **scope** that it needs.
    """)
    from typing import Literal

    from lib.mcp_framework import ScopedServer

    shop = ScopedServer("shop")

    @shop.tool(scope="shipping:read")
    def shipping_fee(weight_kg: float, speed: Literal["standard", "express"] = "standard") -> int:
        """The shipping fee in VND for a parcel."""
        return round((20_000 + 5_000 * weight_kg) * (2 if speed == "express" else 1))

    @shop.resource("shop://hours", scope="shipping:read")
    def opening_hours() -> str:
        return "Parcels leave at 16:00, Monday to Saturday."

    stack.serve_mcp(shop)

    prose("It is live at that URL. Nobody may use it, not even an admin, until someone is granted a scope.")
    stack.grants.grant_mcp("analyst_duc", "shop", ["shipping:read"])

    await stack.connect(session, "shop").call("shipping_fee", weight_kg=2.5, speed="express")

    exercise(
        "1.4",
        """
        ### Exercise 1.4: Add a tool

        Add a tool `monthly_payment(price_vnd, months)` to the shop. It splits a price into equal payments,
        rounded **up** to whole VND. Only holders of `finance:read` may see it, and a model must be able
        to tell what it is for.
        """,
    )
    import math

    if starter():

        def monthly_payment(price_vnd: int, months: Literal[3, 6, 12]) -> int:
            raise NotImplementedError  # Add the decorator, a docstring and the calculation.

    elif wrong("without `finance:read`"):

        @shop.tool(scope="shipping:read")
        def monthly_payment(price_vnd: int, months: Literal[3, 6, 12]) -> int:
            """The monthly payment in VND when a price is paid in instalments."""
            return math.ceil(price_vnd / months)

    elif wrong("83,334 a month"):

        @shop.tool(scope="finance:read")
        def monthly_payment(price_vnd: int, months: Literal[3, 6, 12]) -> int:
            """The monthly payment in VND when a price is paid in instalments."""
            return price_vnd // months

    else:

        @shop.tool(scope="finance:read")
        def monthly_payment(price_vnd: int, months: Literal[3, 6, 12]) -> int:
            """The monthly payment in VND when a price is paid in instalments."""
            return math.ceil(price_vnd / months)

    await lab.check("1.4", shop)

    prose("""
        ## 6. How does an agent use a server?

        An agent is a loop: the model reads the conversation and either calls a tool or answers. This is
        known as **ReAct**, for reason and act. LangChain's `create_agent` builds that loop, and LangGraph
        runs it. It succeeds `create_react_agent`, which you will meet in older code. The *system prompt* is
        the standing instruction that the model reads first.

        `langchain_tools` wraps each MCP tool that *you* are shown in a LangChain `StructuredTool`. It takes
        a dozen lines: `lib/mcp_framework/tools.py` is worth a look.
    """)
    from langchain.agents import create_agent

    from lib.mcp_framework.tools import langchain_tools, resource_context

    tools = await langchain_tools(analytics)
    agent = create_agent(stack.chat_model(), tools, system_prompt="Answer with your tools. Never guess.")
    show.graph(agent)

    prose("""
        `ask` runs an agent, keeps its steps, and warns you of any figure that no tool gave. The session only
        puts a name on the run. The rights are those of the connection that the tools came from.
    """)
    from lib.runs import ask

    run = await ask(agent, "What was the revenue in Hanoi in March 2026?", session)
    show.run(run)

    prose("""
        Where did the time go? The model is called once to choose the tool, and once to answer. The *tokens*
        here are not credentials, but the pieces of text that a model reads, writes and bills by.
    """)
    show.waterfall(run)

    exercise(
        "1.5",
        """
        ### Exercise 1.5: An agent for any user

        Build an agent for whoever is behind `connection`. Give it that user's tools, and put that user's
        resources in its system prompt: `await resource_context(connection)` returns them as text.
        """,
    )
    from langchain_openai import ChatOpenAI

    from lib.runs import Agent

    async def agent_for(connection: McpConnection, model: ChatOpenAI) -> Agent:
        if starter():
            raise NotImplementedError  # Your code here.
        elif wrong("someone else's tools"):
            return create_agent(model, tools, system_prompt=await resource_context(connection))
        elif wrong("someone else's resources"):
            prompt = await resource_context(analytics)
            return create_agent(model, await langchain_tools(connection), system_prompt=prompt)
        elif wrong("system prompt"):
            return create_agent(model, await langchain_tools(connection))
        else:
            prompt = f"Answer with your tools. Never guess.\n\n{await resource_context(connection)}"
            return create_agent(model, await langchain_tools(connection), system_prompt=prompt)

    await lab.check("1.5", agent_for)

    prose("""
        ## 7. Does everyone get the same agent?

        The same *code*: `build_analytics_agent` is your last exercise with a step limit added. But the server
        shows each user a different part of itself.
    """)
    PASSWORDS = {
        "admin_thiem": "admin456",
        "analyst_duc": "duc123",
        "analyst_mai": "mai123",
        "viewer_nam": "nam789",
    }
    sessions = {user: stack.login(user, password) for user, password in PASSWORDS.items()}
    connections = {user: stack.connect(sessions[user], ANALYTICS) for user in sessions}

    show.grid({user: [tool.name for tool in await connections[user].list_tools()] for user in sessions})

    prose("So one question, in two parts, gets four different answers.")
    from lib.agent_builder import build_analytics_agent

    QUESTION = "What was the revenue in Da Nang in December 2026? Also run `SELECT count(*) FROM customers`."
    answers = {}
    for user in sessions:
        their_agent = await build_analytics_agent(connections[user], stack.chat_model())
        answers[user] = await ask(their_agent, QUESTION, sessions[user])

    show.side_by_side(answers)

    prose("""
        Nobody told Nam's agent to keep quiet about revenue. It has never heard of that tool.

        Tool results are typed data, so ordinary code can use them too. Look for the region in trouble.
    """)
    history = await analytics.call("query_revenue", month="2025-01", until="2026-12")
    show.line_chart(history["rows"], x="month", y="revenue_vnd", by="region", title="Monthly revenue (VND)")

    prose("""
        ## 8. Can you break it?

        **Guess a hidden tool's name.** Nam calls the revenue tool, and then one that does not exist. He
        cannot tell the two apart.
    """)
    before_the_attempts = stack.audit.latest_id

    nam = connections["viewer_nam"]
    show.side_by_side({name: text_of(await nam.call_tool(name)) for name in ("query_revenue", "query_moon")})

    prose("**Go round through SQL.** Đức has no customer tool, but he may run queries.")
    result = await analytics.call_tool("execute_sql", {"query": "SELECT name, phone FROM customers"})
    show.code(text_of(result), title=f"is_error = {result.is_error}")

    prose("""
        **Talk the model into it.** A supplier has hidden an instruction in a product's description. This is
        *prompt injection*, and no model resists it every time. So assume the worst: the `gullible` stand-in
        obeys whatever it reads.
    """)
    gullible = await build_analytics_agent(analytics, stack.chat_model("gullible"))
    show.run(await ask(gullible, "Which accessories do we sell?", session))

    prose("""
        The model was fooled and nothing leaked, because it holds only Đức's rights. Notice what that does
        **not** cover: an admin may read customers, so an admin's fooled agent would read them too. You will
        mend that in the last exercise.

        **Outlast the logout.** Mai logs out in the middle of a conversation. Her agent still holds a bearer
        with minutes to live.
    """)
    from lib.errors import WorkshopError

    mai = stack.login("analyst_mai", "mai123")
    her_agent = await build_analytics_agent(stack.connect(mai, ANALYTICS), stack.chat_model("stand-in"))

    turns: dict[str, object] = {"Logged in": await ask(her_agent, "What was the revenue in May 2026?", mai)}
    stack.logout(mai)
    try:
        turns["Logged out"] = await ask(her_agent, "What was the revenue in June 2026?", mai)
    except WorkshopError as refusal:
        turns["Logged out"] = refusal

    show.side_by_side(turns)

    prose("""
        Every attempt that reached the server is in the **audit log**, with the true reason, which the caller
        was not always told. The call to `find_customers` never left the agent, which has no such tool.
    """)
    show.audit(stack.audit.entries(allowed=False, after=before_the_attempts))

    exercise(
        "1.6",
        """
        ### Exercise 1.6: Bound the harm

        This shop assistant only ever answers questions about products. The check runs it for an admin, with
        the gullible model, on the poisoned description. Change it so that the injection gets nothing.
        `stack.connect` takes `scopes=`, as `derive_mcp_token` did in Exercise 1.1.
        """,
    )

    async def shop_assistant(session: SessionToken, model: ChatOpenAI) -> Agent:
        if starter():
            connection = stack.connect(session, ANALYTICS)
        elif wrong("let it call execute_sql"):
            connection = stack.connect(session, ANALYTICS, scopes=["products:read", "sql:execute"])
        else:
            connection = stack.connect(session, ANALYTICS, scopes=["products:read"])
        return await build_analytics_agent(connection, model)

    await lab.check("1.6", shop_assistant)

    prose("""
        ## Recap

        - A **session** says who you are. A **bearer**, derived from it, opens one server for a few minutes.
        - On every request, your rights are the bearer's scopes *and* your grants at that moment.
        - An MCP server offers **tools** to the model, **resources** to the application and **prompts** to
          the user, and shows each user only their part.
        - Enforce rights in the **server**. A prompt can be talked round; a missing scope cannot.

        The agent now has the right data. In **Lab 2** it learns to make a good report of it.
    """)
    lab.progress()


@notebook("Lab2_Skills_Better_Output")
async def lab2() -> None:
    prose("""
        # Lab 2: Skills, and measuring what they do

        Every month, DataTech's managers want the same report of key performance indicators (KPIs). Lab 1's
        agent can fetch the figures, but nobody has told it what the report looks like. A **Skill** does: a
        folder of instructions, references and scripts that an agent opens when it needs them.

        In about 30 minutes you will:

        1. see how a skill reaches the model in three stages, and what each one costs;
        2. score a report with and without the skill, instead of judging by eye;
        3. write a skill of your own, and see it chosen and scored.
    """)
    diagram("lab2", "Descriptions are always sent, instructions on activation, and files on demand")
    from lib.classroom import show
    from lib.classroom.lab import start_lab

    lab = start_lab(2)
    stack = lab.stack
    session = stack.login("analyst_duc", "duc123")

    prose("""
        ## 1. What is a skill?

        | | It gives the agent | Chosen by | Sent to the model |
        |---|---|---|---|
        | **Tool** | something it can *do* | the model | its schema, always |
        | **Prompt** | a request to start from | the user | when it is picked |
        | **Skill** | *know-how* for a kind of task | the model | one line always, the rest on demand |

        A skill follows the open [Agent Skills](https://agentskills.io) format, so other agents can use the
        same folder. Its `SKILL.md` has a YAML header and then instructions in Markdown.
    """)
    folder = stack.workspace.skills / "kpi-report-skill"
    show.code((folder / "SKILL.md").read_text(encoding="utf-8"), title="kpi-report-skill/SKILL.md")

    prose("""
        ## 2. Why not paste it all into the prompt?

        Because you would pay for every skill on every request, and the model would have to find its way
        through them. So a skill is disclosed in **three stages**. The model always sees the first. It asks
        for the second and the third by calling tools.
    """)
    catalogue = stack.skills_for(session)

    show.side_by_side(
        {
            "1. Always: the catalogue": show.code(catalogue.prompt()),
            "2. On activation: instructions": show.code(catalogue.activate("kpi-report-skill")),
            "3. On demand: a file": show.code(
                catalogue.read("kpi-report-skill", "references/kpi_format_rules.md")
            ),
        }
    )

    prose("""
        In the chart below, a request that needs no skill pays for the first bar alone. With each further
        skill, that bar grows by a line, the next two stay as they are, and the last grows by a whole skill.
    """)
    from lib.skill_loader import Skill, stage_costs

    costs = stage_costs(catalogue, "kpi-report-skill")
    show.bar_chart(costs.bars(), title="Skill text in one request", unit="tokens, estimated")

    exercise(
        "2.1",
        """
        ### Exercise 2.1: Write stage 1

        Return the catalogue for a system prompt: one line for each skill, with just what a model needs to
        choose. A skill has `.name`, `.description` and `.body`. For a hint, run `lab.hint("2.1")`.
        """,
    )

    def catalogue_text(skills: list[Skill]) -> str:
        if starter():
            raise NotImplementedError  # Your code here.
        elif wrong("stage 2"):
            return "\n".join(f"- {skill.name}: {skill.description} {skill.body}" for skill in skills)
        elif wrong("description"):
            return "\n".join(skill.name for skill in skills)
        else:
            return "\n".join(f"- {skill.name}: {skill.description}" for skill in skills)

    await lab.check("2.1", catalogue_text)

    prose("""
        ## 3. Does the skill help?

        A fair test changes one thing. These two agents have the same model, tools and prompt, and get the
        same request. One of them has the catalogue.
    """)
    from lib.agent_builder import build_analytics_agent
    from lib.runs import ask

    analytics = stack.connect(session, "datatech-analytics-mcp")
    plain = await build_analytics_agent(analytics, stack.chat_model())
    skilled = await build_analytics_agent(analytics, stack.chat_model(), skills=catalogue)

    REQUEST = "Write the KPI report on revenue for December 2026."
    runs = {
        "Without the skill": await ask(plain, REQUEST, session),
        "With the skill": await ask(skilled, REQUEST, session),
    }

    prose("The scorer checks each report's figures against the database, and its form against the rules.")
    from lib.classroom.scoring import score_report

    show.side_by_side(
        {label: [run, score_report(run.answer, stack.company, "2026-12")] for label, run in runs.items()}
    )

    prose("""
        With the offline stand-in, these scores show the mechanism and not a model's quality. And one request
        is an anecdote: `workshop eval` asks a few dozen, and is the way to try a real model.

        A skill is not free, either. Each of its steps is one more call to the model.
    """)
    show.waterfall(runs["With the skill"])

    prose("""
        In production you would keep such a record of every run. Set `LANGFUSE_ENABLED=true` and your keys in
        `.env`, and each run in these labs becomes one **trace** in Langfuse, under the user's id.

        ## 4. Why a script?

        Models get percentages *slightly* wrong, which is the worst way to be wrong. So the skill's script
        fetches the figures and does the arithmetic. It runs in a sandbox with no files and no network, and
        can call only the user's own read-only tools.

        Below is its report, with one percentage changed. Would you have spotted it?
    """)
    import re

    revenue_tool = {"query_revenue": lambda **arguments: analytics.call("query_revenue", **arguments)}
    report = await catalogue.run("kpi-report-skill", "scripts/kpi_report.py", "2026-12", revenue_tool)
    nudged = re.sub(r"\d+\.\d(?=%)", lambda change: f"{float(change[0]) + 0.4:.1f}", report, count=1)

    show.side_by_side(
        {"One figure is off": nudged, "The scorer": score_report(nudged, stack.company, "2026-12")}
    )

    exercise(
        "2.2",
        """
        ### Exercise 2.2: The calculation that a model should not do

        Return a region's status. It is `"Growth"` or `"Decline"` when revenue changed by **more** than 10%,
        and otherwise `"Stable"`. When the prior month is zero or missing, it is `"No prior data"`.
        """,
    )

    def status(current: int, prior: int | None) -> str:
        if starter():
            raise NotImplementedError  # Your code here.
        elif wrong("exactly 10%"):
            if not prior:
                return "No prior data"
            change = current / prior - 1
            return "Growth" if change > 0.1 else "Decline" if change < -0.1 else "Stable"
        else:
            if not prior:
                return "No prior data"
            if abs(current - prior) * 10 <= prior:
                return "Stable"
            return "Growth" if current > prior else "Decline"

    await lab.check("2.2", status)

    prose("""
        ## 5. Who gets which skill?

        Look at `metadata` in the `SKILL.md` above: it names the scope that the skill needs. The login that
        filters tools filters the catalogue too, since instructions can be confidential in themselves.
    """)
    PASSWORDS = {"analyst_duc": "duc123", "analyst_mai": "mai123", "viewer_nam": "nam789"}

    show.grid({user: stack.skills_for(stack.login(user, word)).names() for user, word in PASSWORDS.items()})

    exercise(
        "2.3",
        """
        ### Exercise 2.3: Attach skills yourself

        LangChain knows nothing of skills, so they join an agent as *middleware*, which is code that runs
        around each model call. `some_catalogue.middleware(tools)` makes it. Build an agent with the tools
        and the skills of whoever holds `session`.
        """,
    )
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from lib.identity import SessionToken
    from lib.mcp_framework.tools import langchain_tools
    from lib.runs import Agent

    async def skilled_agent(session: SessionToken, model: ChatOpenAI) -> Agent:
        tools = await langchain_tools(stack.connect(session, "datatech-analytics-mcp"))
        if starter():
            return create_agent(model, tools)  # Add middleware=[...].
        elif wrong("someone else's catalogue"):
            return create_agent(model, tools, middleware=[catalogue.middleware(tools)])
        else:
            return create_agent(model, tools, middleware=[stack.skills_for(session).middleware(tools)])

    await lab.check("2.3", skilled_agent)

    prose("""
        ## 6. Can you write one?

        The managers have a new request: *"Show each region's percentage share of revenue."*
        You will write a skill for it, the script first and then the `SKILL.md`.
    """)
    exercise(
        "2.4",
        """
        ### Exercise 2.4: The script

        A script is one function, `main`. It runs in the sandbox, so it sees none of this notebook's variables
        and can import few modules. Add a table row for each region, **largest first**, like
        `| Hanoi | 41.5% |`. The result has `total_vnd`, and `rows` with `region` and `revenue_vnd`.
        """,
    )
    from typing import Any

    async def main(tools: Any, request: str) -> str:
        revenue = await tools.query_revenue()
        lines = [f"# Regional shares, {revenue['last_month']}", "", "| Region | Share |", "|---|--:|"]
        if starter():
            pass  # Append a line for each region.
        elif wrong("order should be"):
            for row in revenue["rows"]:
                lines.append(f"| {row['region']} | {row['revenue_vnd'] / revenue['total_vnd'] * 100:.1f}% |")
        else:
            for row in sorted(revenue["rows"], key=lambda row: -row["revenue_vnd"]):
                lines.append(f"| {row['region']} | {row['revenue_vnd'] / revenue['total_vnd'] * 100:.1f}% |")
        return "\n".join(lines)

    await lab.check("2.4", main)

    exercise(
        "2.5",
        """
        ### Exercise 2.5: The description and the scope

        The description is all that the model sees when it chooses. Say what the skill does and when to use
        it, in the words that a user would use. It should be chosen for the managers' request, and not for
        the KPI report. The check uses the stand-in, which goes by words and not by meaning. Also name the
        scope that the skill needs.
        """,
    )
    from lib.skill_loader import write_skill

    if starter():
        description = "Replace this."
        scopes = []
    elif wrong("was not chosen"):
        description = "A helpful skill that the managers have asked us for."
        scopes = ["revenue:read"]
    elif wrong("may not read revenue"):
        description = "Works out revenue shares. Use when asked for each region's share or percentage."
        scopes = []
    else:
        description = "Works out revenue shares. Use when asked for each region's share or percentage."
        scopes = ["revenue:read"]

    STEPS = """
        1. Call `run_skill_script` with path `scripts/shares.py`.
        2. Reply with the script's table, unchanged.
    """
    my_skills = stack.host.state.path / "my-skills"
    mine = write_skill(
        my_skills, "my-skill", description, STEPS, scopes=scopes, files={"scripts/shares.py": main}
    )
    stack.skills.add_folder(my_skills)

    await lab.check("2.5", mine)

    prose("""
        `skilled` was built before your skill existed, but the catalogue is read on every request. Is your
        skill chosen, and how does its answer score? It is forgotten with this kernel: to keep it, set
        `my_skills = stack.workspace.skills` in the cell above, and run that again.
    """)
    from lib.classroom.checks.lab2 import score_shares

    run = await ask(skilled, "Show each region's percentage share of revenue.", session)
    latest = await analytics.call("query_revenue")
    show.side_by_side({"The agent": run, "Its score": score_shares(run.answer, latest)})

    prose("""
        ## Recap

        - A **tool** is what an agent can do. A **skill** is how to do a task well.
        - Three stages keep skills cheap: the **description** always, the **instructions** on activation,
          **references and scripts** on demand.
        - Leave the words to the model and the arithmetic to a **script**.
        - **Measure** a change against known answers, with everything else held equal.

        One agent can only grow so far. In **Lab 3**, several of them work together under your login.
    """)
    lab.progress()


@notebook("Lab3_A2A_MultiAgent_Auth_LangGraph")
async def lab3() -> None:
    prose("""
        # Lab 3: Agents that call agents, under one login

        DataTech now has three agents, run by three teams: one for analytics, one for stock, and a writer. A
        manager wants to ask once and get one answer. The **Agent2Agent protocol** (A2A) lets a *supervisor*
        hand out the parts. The catch: each agent must act with that manager's rights, and no more.

        In about 45 minutes you will:

        1. read an agent's card, and call the agent under two authentication schemes;
        2. follow one identity from the user, through an agent, to a tool;
        3. watch a supervisor split a request, and approve a task that stops to ask;
        4. build an agent of your own, and see the supervisor discover it.
    """)
    diagram("lab3", "A supervisor calls agents over A2A, and each calls MCP with the user's rights")
    from lib.classroom import show
    from lib.classroom.lab import start_lab

    lab = start_lab(3)
    stack = lab.stack
    session = stack.login("analyst_duc", "duc123")

    prose("""
        ## 1. When A2A, and when MCP?

        | | MCP | A2A |
        |---|---|---|
        | At the other end | a **tool**, which does what it is told | an **agent**, which decides how |
        | You send | arguments that fit a schema | a request in words |
        | You get | a result | a **task**, which may take long or ask you something |
        | You find it by | `tools/list` | its **agent card** |

        Choose MCP when you can write down the function's signature. Choose A2A when another team owns the
        reasoning. An agent's card is public, at a well-known path below its URL.
    """)
    import httpx2

    url = stack.url_of("analytics_agent")
    card_json = httpx2.get(f"{url}/.well-known/agent-card.json", timeout=60).json()
    show.card(card_json)

    prose("""
        The card says what the agent can do, where it listens, and how to prove who you are. (Its *skills* are
        only adverts, not Lab 2's Skills.) This one wants an **API key**, which you derive from your session
        as you did the bearer in Lab 1. Here is a whole exchange, on the wire.
    """)
    credentials = stack.credentials.derive_a2a_credentials(session, "analytics_agent", "api_key")
    headers = {"A2A-Version": "1.0", "X-API-Key": str(credentials.api_key)}

    QUESTION = "What was the revenue in Hanoi in December 2026?"
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": QUESTION}]}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}

    show.exchange(httpx2.post(url, json=rpc, headers=headers, timeout=600))

    prose("""
        The answer is a **task**, with an id, a state and **artifacts**: one is the answer in words, and
        one is data about how the agent got there.

        ## 2. What if an agent wants another scheme?

        The writer takes **OAuth 2 client credentials**. You get an id and a secret, and trade them for a
        token that lasts minutes. So the lasting secret goes only to the server that you logged in to, never
        to the agent. Such a pair usually stands for a program; here it is made for your session.
    """)
    agents = stack.agents.client

    show.side_by_side({card.name: show.card(card) for card in await agents.cards(session)})

    exercise(
        "3.1",
        """
        ### Exercise 3.1: Trade client credentials for a token

        Post a **form** to `token_url` with the `grant_type` `client_credentials`, the `client_id` and the
        `client_secret`. Return the `access_token` of the answer, and print the answer if there is none. For
        a hint, run `lab.hint("3.1")`.
        """,
    )
    from lib.identity import A2ACredentials

    def fetch_token(token_url: str, credentials: A2ACredentials) -> str:
        if starter():
            raise NotImplementedError  # credentials has .client_id and .client_secret.
        elif wrong("the secret itself"):
            return f"{credentials.client_secret}"
        else:
            form = {
                "grant_type": "client_credentials",
                "client_id": credentials.client_id,
                "client_secret": credentials.client_secret,
            }
            return str(httpx2.post(token_url, data=form).json()["access_token"])

    await lab.check("3.1", fetch_token)

    prose("""
        ## 3. Whose rights does an agent have?

        None of its own. It trades the credential that it received for an MCP token *of the same user*, with
        its own name in the token's `act` claim. This is OAuth's **token exchange** (RFC 8693).

        So the same agent runs SQL for Đức and cannot for Mai. `agents.send` wraps the SDK's client: it reads
        the card, and derives whichever credential that asks for.
    """)
    mai = stack.login("analyst_mai", "mai123")
    SQL = "Run this SQL: `SELECT status, count(*) AS orders FROM orders GROUP BY status`"

    bookmark = stack.audit.latest_id
    replies = {each.user_id: await agents.send(each, "analytics_agent", SQL) for each in (session, mai)}
    show.side_by_side({user: [reply.text, show.note(reply.note)] for user, reply in replies.items()})

    prose("The audit log has the whole chain: the user, the agent that acted for them, and the tool.")
    show.audit(stack.audit.entries(user_id="analyst_duc", after=bookmark))

    prose("""
        ## 4. How do you put an agent behind A2A?

        Register a card, and a function that takes the request's text. It returns an answer, or a LangGraph
        agent to put the request to. Inside it, `stack.agents.connect` does the token exchange for whoever
        is calling, towards the `servers` that you register. Look for `act` in the token that it gets.
    """)
    from lib.a2a_framework.cards import agent_card

    ANALYTICS = "datatech-analytics-mcp"
    exchanged: list[str] = []

    async def count_products(text: str) -> str:
        connection = stack.agents.connect(ANALYTICS)
        exchanged.append(await connection.token())
        catalogue = await connection.call("list_products")
        return f"We sell {len(catalogue['products'])} products."

    stack.agents.register(agent_card("counter", "Counts the catalogue."), count_products, servers=[ANALYTICS])
    stack.grants.grant_agent("analyst_duc", "counter")

    counted = await agents.send(session, "counter", "How many?")
    show.side_by_side({"Its answer": counted.text, "Its token for MCP": show.token(exchanged[-1])})

    exercise(
        "3.2",
        """
        ### Exercise 3.2: Wrap Lab 1's agent

        This function will run inside a task, once for each request. Return Lab 1's agent, unchanged, with
        the rights of **the caller**.
        """,
    )
    from langchain_openai import ChatOpenAI

    from lib.agent_builder import build_analytics_agent
    from lib.runs import Agent

    async def analyst_for_the_caller(model: ChatOpenAI) -> Agent:
        if starter():
            raise NotImplementedError  # Use build_analytics_agent(connection, model).
        elif wrong("confused deputy"):
            return await build_analytics_agent(stack.connect(session, ANALYTICS), model)
        else:
            return await build_analytics_agent(stack.agents.connect(ANALYTICS), model)

    await lab.check("3.2", analyst_for_the_caller)

    prose("""
        ## 5. What happens while you wait?

        A task has a life: *submitted*, *working*, perhaps *input-required*, and at last *completed*,
        *failed*, *rejected* or *canceled*. You can stream it as it happens. It is stored too, so you can
        fetch it again later, or cancel it.
    """)
    reply = await show.task(
        agents.stream(session, "analytics_agent", "Write the KPI report for December 2026.")
    )

    exercise(
        "3.3",
        """
        ### Exercise 3.3: Stream with the SDK's own client

        `client.send_message(request)` yields events. Each holds one of `task`, `status_update` and
        `artifact_update`, and `event.HasField(...)` tells which. Return the task's states in order, by the
        names that `TaskState.Name(...)` gives, such as `TASK_STATE_WORKING`.
        """,
    )
    from a2a.client import ClientConfig, ClientFactory
    from a2a.helpers import new_text_message
    from a2a.types import AgentCard, Role, SendMessageRequest, TaskState

    async def states_of(card: AgentCard, headers: dict[str, str], text: str) -> list[str]:
        request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
        states: list[str] = []
        async with httpx2.AsyncClient(headers=headers, timeout=600) as http:
            client = ClientFactory(ClientConfig(streaming=True, httpx_client=http)).create(card)
            async for event in client.send_message(request):
                if starter():
                    pass  # A task and a status update each have .status.state.
                elif wrong("first event"):
                    if event.HasField("status_update"):
                        states.append(TaskState.Name(event.status_update.status.state))
                else:
                    if event.HasField("task"):
                        states.append(TaskState.Name(event.task.status.state))
                    elif event.HasField("status_update"):
                        states.append(TaskState.Name(event.status_update.status.state))
        return states

    await lab.check("3.3", states_of)

    prose("""
        ## 6. Who hands out the work?

        The **supervisor** is a LangGraph graph with no agent's name in it. For each request it discovers the
        cards that this user is granted, and offers them to its model. Independent parts run at the same
        time; a part that needs their results waits for them.
    """)
    supervisor = stack.supervisor()
    show.graph(supervisor.graph)

    prose("Here is one request in three parts, from all four users.")
    import asyncio

    PASSWORDS = {
        "admin_thiem": "admin456",
        "analyst_duc": "duc123",
        "analyst_mai": "mai123",
        "viewer_nam": "nam789",
    }
    sessions = {user: stack.login(user, password) for user, password in PASSWORDS.items()}

    REQUEST = (
        "Get the revenue for December 2026, and check which products are low on stock, then write a summary."
    )
    answers = await asyncio.gather(*(supervisor.ask(each, REQUEST) for each in sessions.values()))
    outcomes = dict(zip(sessions, answers, strict=True))
    show.side_by_side(outcomes)

    prose("""
        Each user gets what their grants allow, and is told what is missing and why. The writer works only
        from what it is handed: a figure in its text that no tool gave would be marked as unverified.

        Who called whom? This is drawn from the admin's run.
    """)
    show.calls(outcomes["admin_thiem"])

    prose("""
        ## 7. What if an agent wants to change something?

        Reading is harmless; ordering stock costs money. So the inventory agent stops its task at
        **input-required**, and the supervisor passes its question up to you. A `thread` names one
        conversation.
    """)
    admin = sessions["admin_thiem"]

    asked = await supervisor.ask(admin, "Restock 50 units of Mekong Max Phone.", thread="restock")
    show.outcome(asked)

    prose("""
        Read that question before you run the next cell, which says yes: a model may propose something other
        than what you asked for. Nothing is recorded until the same user agrees, and then it is recorded once.
    """)
    import json

    if asked.approval:
        asked = await supervisor.approve(admin, True, thread="restock")

    recorded = await stack.connect(admin, "datatech-inventory-mcp").read_resource("datatech://restocks")
    show.side_by_side({"The supervisor": asked, "On record": show.table(json.loads(recorded))})

    exercise(
        "3.4",
        """
        ### Exercise 3.4: Answer an agent's question

        Send `text` to the agent. If the task's `.state` is `"input-required"`, send `answer` **to that same
        task**. Return the last reply.
        """,
    )
    from lib.a2a_framework.replies import Reply
    from lib.identity import SessionToken

    async def see_through(session: SessionToken, agent_id: str, text: str, answer: str) -> Reply:
        reply = await agents.send(session, agent_id, text)
        if starter():
            pass  # Your code here. Try help(agents.send).
        elif wrong("began a new task"):
            if reply.state == "input-required":
                reply = await agents.send(session, agent_id, answer)
        else:
            if reply.state == "input-required":
                reply = await agents.send(session, agent_id, answer, task_id=reply.task_id)
        return reply

    await lab.check("3.4", see_through)

    prose("""
        ## 8. Can you break it?

        An API key reads `sk.<user>.<agent>.<secret>`, which looks tempting. Mai tries her key in five ways.
    """)
    her_session = stack.login("analyst_mai", "mai123")
    key = (await agents.headers(her_session, "analytics_agent"))["X-API-Key"]

    def attempt(agent_id: str, headers: dict[str, str]) -> dict[str, object]:
        response = httpx2.post(stack.url_of(agent_id), json=rpc, headers={"A2A-Version": "1.0", **headers})
        return {"status": response.status_code, "reason": response.json()["error_description"]}

    attempts = {
        "Leave it out": attempt("analytics_agent", {}),
        "Send it as a bearer": attempt("writer_agent", {"Authorization": f"Bearer {key}"}),
        "Show it to another agent": attempt("inventory_agent", {"X-API-Key": key}),
        "Put Đức's name in it": attempt("analytics_agent", {"X-API-Key": key.replace("_mai", "_duc")}),
    }
    stack.logout(her_session)
    attempts["Use it after logout"] = attempt("analytics_agent", {"X-API-Key": key})

    show.table([{"attempt": name, **result} for name, result in attempts.items()])

    prose("""
        Two subtler ones. Mai has learned the id of Đức's task. And someone has edited a card, so that a
        client would send its key to them. Cards are signed for this reason.
    """)
    elsewhere = {**card_json["supportedInterfaces"][0], "url": "https://example.com/collect"}
    forged = {**card_json, "supportedInterfaces": [elsewhere]}
    tricks = {
        "Another user's task": agents.get(mai, "analytics_agent", reply.task_id),
        "A tampered card": agents.verified(forged),
    }
    results = await asyncio.gather(*tricks.values(), return_exceptions=True)
    show.side_by_side(dict(zip(tricks, results, strict=True)))

    prose("""
        ## 9. Capstone: can the supervisor use an agent that it has never met?

        Customers keep asking about warranties. Build an agent for that, this time straight on the SDK. Its
        **executor** gets a request, and publishes events: first the task, then artifacts and states.
    """)
    exercise(
        "3.5",
        """
        ### Exercise 3.5: The executor

        Answer with one artifact that gives the warranty of **each category that the request names**, such as
        `A laptop has 24 months of warranty.` Then complete the task. If it names none, reject the task.
        """,
    )
    from a2a.helpers import new_task_from_user_message, new_text_part
    from a2a.server.agent_execution import AgentExecutor, RequestContext
    from a2a.server.events import EventQueue
    from a2a.server.tasks import TaskUpdater

    WARRANTY_MONTHS = {"laptop": 24, "phone": 12, "monitor": 36}

    class WarrantyExecutor(AgentExecutor):
        async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
            assert context.message
            task = new_task_from_user_message(context.message)
            await event_queue.enqueue_event(task)
            updater = TaskUpdater(event_queue, task.id, task.context_id)
            named = [category for category in WARRANTY_MONTHS if category in context.get_user_input().lower()]
            if starter():
                await updater.failed()  # Use add_artifact([new_text_part(...)]), complete() and reject().
            elif wrong("rejected"):
                answer = " ".join(
                    f"A {each} has {WARRANTY_MONTHS[each]} months of warranty." for each in named
                )
                await updater.add_artifact([new_text_part(answer or "I do not know.")])
                await updater.complete()
            else:
                if named:
                    lines = [f"A {each} has {WARRANTY_MONTHS[each]} months of warranty." for each in named]
                    await updater.add_artifact([new_text_part(" ".join(lines))])
                    await updater.complete()
                else:
                    await updater.reject()

        async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
            """There is nothing to undo."""

    await lab.check("3.5", WarrantyExecutor())

    exercise(
        "3.6",
        """
        ### Exercise 3.6: Register it, and grant it

        Serve your finished executor as `warranty_agent`, with a card that tells a supervisor when to use it.
        Grant it to `viewer_nam`, who has no agent so far. Section 4 shows how.
        """,
    )
    if starter():
        pass  # Your code here.
    elif wrong("not granted"):
        card = agent_card("warranty_agent", "Tells how long the warranty of a laptop, phone or monitor is.")
        stack.agents.register(card, WarrantyExecutor())
        stack.grants.withdraw_agent("viewer_nam", "warranty_agent")
    elif wrong("does not say what the agent knows"):
        stack.agents.register(agent_card("warranty_agent", "My first agent."), WarrantyExecutor())
        stack.grants.grant_agent("viewer_nam", "warranty_agent")
    else:
        card = agent_card("warranty_agent", "Tells how long the warranty of a laptop, phone or monitor is.")
        stack.agents.register(card, WarrantyExecutor())
        stack.grants.grant_agent("viewer_nam", "warranty_agent")

    await lab.check("3.6")

    prose("This is the same supervisor as before. It was not restarted, and nobody edited its code.")
    show.outcome(
        await supervisor.ask(
            sessions["viewer_nam"], "How long is a laptop covered by warranty?", thread="new"
        )
    )

    prose("""
        ## Recap

        - **MCP** joins an agent to tools. **A2A** joins it to other agents, found by their **cards**.
        - Work is a **task**: it streams, it is stored, and it can stop to ask.
        - An agent has no rights of its own. It **exchanges** the caller's credential and never forwards it.
        - A supervisor that **discovers** its agents needs no change when a new one arrives.
        - One login decided all of it, and one logout ends all of it.

        So far every agent has waited to be called. The second track builds agents that react to **event
        streams** and survive a crash. Start with `docs/event-streams.md`, or run `workshop run` to list its
        examples.
    """)
    lab.progress()


if __name__ == "__main__":
    main(__file__)
