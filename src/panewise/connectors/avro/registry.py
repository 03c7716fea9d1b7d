"""A client of a schema registry that has Confluent's interface, as Karapace, Redpanda and Apicurio do too."""

import base64
import json
import re
import ssl
from collections.abc import Callable, Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from panewise.connectors.avro.schema import AvroType, parse_schema
from panewise.connectors.server import Address, Unavailable
from panewise.errors import UsageError
from panewise.immutable import immutable

_MEDIA = "application/vnd.schemaregistry.v1+json"
_TIMEOUT_S = 10
_LONGEST_ANSWER = 16 << 20
_MOST_REFERENCES = 200


class Refused(Exception):
    """The registry has answered no. The message holds no password."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


@immutable
class Registry:
    """Its methods raise `Unavailable` when none of its servers answers, and `Refused`."""

    addresses: tuple[Address, ...]  # tried in turn; each has all the options

    @staticmethod
    def of(options: Mapping[str, Any]) -> "Registry":
        if not options.get("registry"):
            raise UsageError("This format needs a schema registry. Name it, as in registry=http://HOST:8081.")
        given = {name: value for name, value in options.items() if name.startswith("registry_") and value}
        urls = re.split(r"\s*,\s*(?=https?://)", str(options["registry"]).strip())
        if not all(re.match("https?://", url) for url in urls):
            raise UsageError("A schema registry's URL starts with http:// or https://.")
        return Registry(tuple(Address.parse(url, given) for url in urls))

    def __str__(self) -> str:
        return f"the schema registry {str(self.addresses[0]).rstrip('/')}"

    def greet(self) -> None:
        """Find out early whether it is there and takes the login. A user may lack the right to list subjects."""
        try:
            self._ask("subjects")
        except Refused as refusal:
            if refusal.status != 403:
                raise

    def schema(self, id: int) -> AvroType:
        answer, referenced = self._ask(f"schemas/ids/{id}"), dict[str, str]()
        if (kind := answer.get("schemaType", "AVRO")) != "AVRO":
            raise UsageError(f"Schema {id} is for {kind}, not for Avro.")
        self._gather(answer, referenced, set())
        return parse_schema(answer.get("schema", ""), referenced.values())

    def _gather(self, answer: Any, referenced: dict[str, str], seen: set[str]) -> None:
        """The schemas that one refers to, each after those that it refers to."""
        for reference in answer.get("references") or ():
            path = f"subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}"
            if path not in seen and len(seen) < _MOST_REFERENCES:
                seen.add(path)
                self._gather(other := self._ask(path), referenced, seen)
                referenced[path] = other["schema"]

    def register(self, subject: str, text: str) -> int:
        """The schema's id. A user who may not register schemas can still use one that is there."""
        path, body = f"subjects/{quote(subject, safe='')}", {"schema": text}
        try:
            return int(self._ask(f"{path}/versions", body)["id"])
        except Refused as refusal:
            try:
                return int(self._ask(path, body)["id"])
            except Refused:
                raise refusal from None

    def _ask(self, path: str, body: Any = None) -> Any:
        *others, last = self.addresses
        for address in others:
            try:
                return _ask(address, path, body)
            except Unavailable:
                continue
        return _ask(last, path, body)


def _ask(address: Address, path: str, body: Any) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = Request(f"{str(address).rstrip('/')}/{path}", data, {"Accept": _MEDIA, "Content-Type": _MEDIA})
    if token := address.options.get("registry_token"):
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    elif address.user:
        login = base64.b64encode(f"{address.user}:{address.password}".encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {login}")
    context = _tls(address) if address.scheme == "https" else None
    try:
        with urlopen(request, timeout=_TIMEOUT_S, context=context) as response:
            return json.loads(response.read(_LONGEST_ANSWER))
    except HTTPError as error:
        with error:
            cause = address.scrubbed(f"{error.code} {_message(error.read) or error.reason}")
        raise (
            Unavailable(cause) if error.code in (408, 429) or error.code >= 500 else Refused(error.code, cause)
        ) from None
    except (OSError, HTTPException) as error:
        raise Unavailable(address.scrubbed(getattr(error, "reason", None) or error)) from None
    except ValueError:
        raise Unavailable("its answer is not JSON") from None


def _message(read: Callable[[int], bytes]) -> str:
    try:
        return str(json.loads(read(1 << 16))["message"])[:1000]
    except (OSError, HTTPException, ValueError, KeyError, TypeError):
        return ""


def _tls(address: Address) -> ssl.SSLContext:
    given = address.options
    try:
        context = ssl.create_default_context(cafile=given.get("registry_ca"))
        if "registry_cert" in given:
            password = given.get("registry_key_password", "")
            context.load_cert_chain(given["registry_cert"], given.get("registry_key"), password)
    except OSError as error:
        raise UsageError(
            f"The certificates for {address} cannot be read: {error.strerror or error}. They must be PEM files."
        ) from None
    return context
