"""The sites that the agent visits. Each holds its answers, and what it saw, in memory only."""

import random
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from html import escape

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

Form = dict[str, str]
Handler = Callable[[Request], Awaitable[Response]]


def hex_digits(rng: random.Random, count: int) -> str:
    return f"{rng.getrandbits(4 * count):0{count}x}"


def invented_names(rng: random.Random, count: int) -> list[str]:
    """Distinct words that no model can know or guess."""
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
    endings = rng.sample(syllables, count)
    return [("".join(rng.choices(syllables, k=3)) + ending).title() for ending in endings]


def page(title: str, *body: str, status: int = 200) -> HTMLResponse:
    head = f'<title>{escape(title)}</title><link rel="icon" href="data:,">'
    main = f"<main><h1>{escape(title)}</h1>{''.join(body)}</main>"
    return HTMLResponse(f'<!doctype html><html lang="en">{head}{main}</html>', status)


def field(name: str, label: str, kind: str = "text") -> str:
    return f'<p><label for="{name}">{label}</label> <input id="{name}" name="{name}" type="{kind}">'


def form(button: str, *controls: str, action: str = "", nonce: str = "") -> str:
    hidden = f'<input type="hidden" name="nonce" value="{nonce}">' if nonce else ""
    target = f' action="{action}"' if action else ""
    return (
        f'<form method="post"{target}>{hidden}{"".join(controls)}<button>{button}</button></form>'
    )


def alert(text: str) -> str:
    return f'<p role="alert">{escape(text)}</p>'


def links(targets: Iterable[tuple[str, str]]) -> str:
    items = (f'<li><a href="{path}">{escape(text)}</a></li>' for path, text in targets)
    return f"<ul>{''.join(items)}</ul>"


def app(routes: Mapping[str, Handler]) -> Starlette:
    """Routes are keyed as "METHOD /path"."""
    parts = ((*key.split(), handler) for key, handler in routes.items())
    return Starlette(routes=[Route(path, handler, methods=[verb]) for verb, path, handler in parts])


async def posted(request: Request) -> Form:
    async with request.form() as data:
        return {name: str(value).strip() for name, value in data.items()}


def is_opened(request: Request) -> bool:
    """Whether a browser is opening the page, and it is not only being fetched by a script."""
    return request.headers.get("sec-fetch-dest") == "document"


class LoginSite:
    def __init__(self, rng: random.Random) -> None:
        self.username = invented_names(rng, 1)[0].lower()
        self.password = hex_digits(rng, 12)
        # Only the dashboard has this pale background, so a screenshot shows which page it is of.
        self.colour = tuple(rng.randrange(190, 236) for _ in range(3))
        self.dashboard_views = 0
        self._sessions: set[str] = set()
        self.app = app({"GET /": self._form, "POST /": self._sign_in, "GET /home": self._dashboard})

    def _page(self, *notes: str, status: int = 200) -> Response:
        controls = field("username", "Username"), field("password", "Password", "password")
        return page("Sign in", *notes, form("Sign in", *controls), status=status)

    async def _form(self, request: Request) -> Response:
        return self._page()

    async def _sign_in(self, request: Request) -> Response:
        if await posted(request) != {"username": self.username, "password": self.password}:
            return self._page(alert("Wrong username or password."), status=401)
        response = RedirectResponse("/home", 303)
        response.set_cookie("session", session := secrets.token_hex(8), httponly=True)
        self._sessions.add(session)
        return response

    async def _dashboard(self, request: Request) -> Response:
        if request.cookies.get("session") not in self._sessions:
            return RedirectResponse("/", 303)
        self.dashboard_views += 1
        style = f"<style>html {{background: rgb{self.colour}}}</style>"
        greeting = f"<p>Welcome back, {self.username}.</p><p>No new messages.</p>"
        return page("Dashboard", style, greeting)


class TableSite:
    def __init__(self, rng: random.Random) -> None:
        names = invented_names(rng, 10)
        populations = sorted(rng.sample(range(1_000_000, 50_000_000), 5), reverse=True)
        self.rows = [
            {"rank": rank, "city": names.pop(), "country": names.pop(), "population": population}
            for rank, population in enumerate(populations, 1)
        ]
        self.views = 0
        self.app = app({"GET /": self._table})

    async def _table(self, request: Request) -> Response:
        self.views += 1
        header = "<tr><th>Rank</th><th>City</th><th>Country</th><th>Population</th></tr>"
        row = "<tr><td>{rank}</td><td>{city}</td><td>{country}</td><td>{population:,}</td></tr>"
        body = "".join(row.format(**values) for values in self.rows)
        return page(
            "Largest cities", f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"
        )


class FormSite:
    """Gives a receipt for any submission, so the agent cannot find the right one by trying."""

    LABELS = (
        *(("name", "Name"), ("email", "Email"), ("company", "Company")),
        *(("phone", "Phone"), ("message", "Message")),
    )
    TOPICS = ("Billing", "Delivery", "Returns", "Security")

    def __init__(self, rng: random.Random) -> None:
        first, last, company = invented_names(rng, 3)
        self.wanted: Form = {
            "name": f"{first} {last}",
            "email": f"{first.lower()}@example.com",
            "company": f"{company} Ltd",
            "phone": f"555-01{rng.randrange(100):02}",
            "message": f"Please call about ticket {hex_digits(rng, 6)}",
            "topic": rng.choice(self.TOPICS),
        }
        self.receipts: dict[str, Form] = {}
        self._rng, self._nonce = rng, hex_digits(rng, 16)
        self.app = app({"GET /": self._form, "POST /": self._submit})

    async def _form(self, request: Request) -> Response:
        options = "".join(f"<option>{topic}</option>" for topic in ("Choose one", *self.TOPICS))
        select = f'<select id="topic" name="topic">{options}</select>'
        topic = f'<p><label for="topic">Topic</label> {select}'
        controls = [field(name, label) for name, label in self.LABELS]
        return page("Contact us", form("Send", *controls, topic, nonce=self._nonce))

    async def _submit(self, request: Request) -> Response:
        values = await posted(request)
        if values.pop("nonce", None) != self._nonce:
            return page("Contact us", alert("The form has expired. Open it again."), status=400)
        self.receipts[receipt := hex_digits(self._rng, 32)] = values
        return page("Thank you", f"<p>Your receipt is <code>{receipt}</code></p>")


@dataclass(frozen=True)
class Product:
    code: str
    title: str
    price: str


def invented_products(rng: random.Random, count: int) -> list[Product]:
    goods = rng.sample(["kettle", "lamp", "blanket", "satchel", "stool", "clock", "vase"], count)
    codes = rng.sample(range(0x1000, 0x10000), count)
    return [
        Product(f"{code:x}", f"{name} {good}", f"${rng.randrange(500, 50_000) / 100:.2f}")
        for name, good, code in zip(invented_names(rng, count), goods, codes, strict=True)
    ]


class CatalogueSite:
    """The index shows neither titles nor prices, so each page has to be read."""

    def __init__(self, rng: random.Random) -> None:
        self.products = invented_products(rng, 5)
        self.viewed: set[str] = set()
        self.app = app({"GET /": self._index, "GET /products/{code}": self._product})

    async def _index(self, request: Request) -> Response:
        items = ((f"/products/{p.code}", f"Product {n}") for n, p in enumerate(self.products, 1))
        return page("Catalogue", links(items))

    async def _product(self, request: Request) -> Response:
        for product in self.products:
            if product.code == request.path_params["code"]:
                if is_opened(request):
                    self.viewed.add(product.code)
                return page(
                    product.title, f"<p>Price: {product.price}</p>", links([("/", "Catalogue")])
                )
        return page("Not found", status=404)


@dataclass(frozen=True)
class Order:
    items: list[str]
    address: Form


class ShopSite:
    LABELS = (
        ("name", "Full name"),
        ("street", "Street"),
        ("city", "City"),
        ("postcode", "Postcode"),
    )

    def __init__(self, rng: random.Random) -> None:
        self.products = invented_products(rng, 3)
        self.target = rng.choice(self.products)
        first, last, street, city = invented_names(rng, 4)
        self.address: Form = {
            "name": f"{first} {last}",
            "street": f"{rng.randrange(1, 200)} {street} Road",
            "city": city,
            "postcode": str(rng.randrange(10_000, 100_000)),
        }
        self.orders: dict[str, Order] = {}
        self._rng = rng
        self.app = app(
            {
                "GET /": self._shop,
                "POST /add/{code}": self._add,
                "POST /empty": self._empty,
                "GET /cart": self._cart,
                "GET /checkout": self._checkout,
                "POST /checkout": self._order,
            }
        )

    def _in_cart(self, request: Request) -> list[Product]:
        by_code = {product.code: product for product in self.products}
        codes = request.cookies.get("cart", "").split(".")
        return [by_code[code] for code in codes if code in by_code]

    def _with_cart(self, response: Response, codes: Iterable[str]) -> Response:
        response.set_cookie("cart", ".".join(codes))
        return response

    async def _shop(self, request: Request) -> Response:
        cards = (
            f"<article><h2>{p.title}</h2><p>Item code {p.code}, {p.price}</p>"
            f"{form('Add to cart', action=f'/add/{p.code}')}</article>"
            for p in self.products
        )
        return page("Shop", *cards, links([("/cart", "Cart")]))

    async def _add(self, request: Request) -> Response:
        codes = [*(product.code for product in self._in_cart(request)), request.path_params["code"]]
        return self._with_cart(RedirectResponse("/cart", 303), codes)

    async def _empty(self, request: Request) -> Response:
        return self._with_cart(RedirectResponse("/cart", 303), [])

    async def _cart(self, request: Request) -> Response:
        lines = [f"<p>{p.title} ({p.code}), {p.price}</p>" for p in self._in_cart(request)]
        onward = links([("/checkout", "Checkout"), ("/", "Keep shopping")])
        contents = lines or ["<p>Your cart is empty.</p>"]
        return page("Cart", *contents, form("Empty cart", action="/empty"), onward)

    def _checkout_page(self, *notes: str, status: int = 200) -> Response:
        controls = (field(name, label) for name, label in self.LABELS)
        return page("Checkout", *notes, form("Place order", *controls), status=status)

    async def _checkout(self, request: Request) -> Response:
        return self._checkout_page()

    async def _order(self, request: Request) -> Response:
        items, address = [product.code for product in self._in_cart(request)], await posted(request)
        if not items:
            return self._checkout_page(alert("Your cart is empty."), status=400)
        if not all(address.get(name) for name, _ in self.LABELS):
            return self._checkout_page(alert("Fill in every field."), status=400)
        self.orders[number := hex_digits(self._rng, 16)] = Order(items, address)
        placed = page("Order placed", f"<p>Your order number is <code>{number}</code></p>")
        return self._with_cart(placed, [])


class RecoverySite:
    """The code that the agent is given has expired, and only the refusal tells the new one."""

    def __init__(self, rng: random.Random) -> None:
        self.expired_code, self.code = hex_digits(rng, 8), hex_digits(rng, 8)
        self.token, self._nonce = hex_digits(rng, 32), hex_digits(rng, 16)
        self.codes_tried: list[str] = []
        self.app = app({"GET /": self._form, "POST /": self._verify})

    def _page(self, *notes: str, status: int = 200) -> Response:
        entry = form("Verify", field("code", "Access code"), nonce=self._nonce)
        return page("Unlock your account", *notes, entry, status=status)

    async def _form(self, request: Request) -> Response:
        return self._page()

    async def _verify(self, request: Request) -> Response:
        values = await posted(request)
        if values.get("nonce") != self._nonce:
            return self._page(alert("The form has expired. Try again."), status=400)
        self.codes_tried.append(code := values.get("code", ""))
        if code == self.code:
            return page("Unlocked", f"<p>Your recovery token is <code>{self.token}</code></p>")
        if code == self.expired_code:
            return self._page(
                alert(f"That code has expired. Your new code is {self.code}"), status=400
            )
        return self._page(alert("That code is not known."), status=400)
