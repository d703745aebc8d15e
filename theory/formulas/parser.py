"""Text to an `Expr`: which function a call names, and what its arguments are."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from backproof.theory.errors import suggestion
from backproof.theory.formulas import catalogue
from backproof.theory.formulas.calls import Calls
from backproof.theory.formulas.definitions import HARMLESS, Definition, Misfit, Value
from backproof.theory.formulas.expansion import expand
from backproof.theory.formulas.expression import VARIABLE, Expr, rational, substitute, varies
from backproof.theory.formulas.grammar import CONSTANTS, as_number
from backproof.theory.formulas.libraries import CONSTRUCTORS, LAYERS, LIBRARIES
from backproof.theory.formulas.names import UNARY, function_key, gate_of, key_of, modules_of, parameter_name
from backproof.theory.formulas.notation import source_of
from backproof.theory.formulas.schedulers import NO_FORMULA, SCHEDULERS

# A parameter that no formula can name. It stands for the optimizer's rate where `lr` is not given.
ANY_RATE = "(lr)"

# The arguments of constructors that are functions themselves.
_FUNCTIONS = {"lr_lambda", "schedulers", "schedules", "activation"}
_FLOATING = re.compile(r"None|.*(float\d*|double|half|\.dtype)['\"]?")
_KERAS_2 = {"hard_sigmoid"}


class Parser(Calls):
    """The grammar, with the catalogue's names and those of libraries."""

    def __init__(self, text: str, parameters: Mapping[str, Expr], *, schedule: bool) -> None:
        named = {parameter_name(name): value for name, value in parameters.items()}
        super().__init__(source_of(text, named, schedule=schedule), named, schedule=schedule)

    def parse(self) -> Expr:
        try:
            return self._whole()
        except RecursionError:
            pass
        self._source.fail(0, "it chains too many calls. Shorten it")

    def _whole(self) -> Expr:
        source = self._source
        if gate := gate_of(source.text):
            source.fail(0, f"this layer has two inputs, and is {gate}(a)*b. Its activation is {gate}")
        bare = self._names.get(key_of(source.text)) or self._names.get(key_of(source.python))
        name = None if source.declared else bare
        if name and self._schedule and name not in catalogue.SCHEDULES:
            source.fail(0, f"this is not the name of a schedule. {suggestion(name, catalogue.SCHEDULES)}")
        value = self._unprefixed(ast.Call(ast.Name(name), [], []), name) if name else self._built(source.tree)
        if self._schedule and self.used_euler and not varies(value):
            source.fail(
                0, "e is 2.718…, so the schedule has no variable. Call the variable m, or write exp(1)"
            )
        return as_number(value)

    def _built(self, node: ast.expr) -> Expr:
        """Read what is itself a function: `nn.ReLU` then needs no call, and `ELU(0.5)` is a constructor."""
        if isinstance(node, ast.Lambda) and len(node.args.args) == 1:
            outer = self._declared, self.variable
            self._declared = self.variable = parameter_name(node.args.args[0].arg)
            value = self._number(node.body)
            self._declared, self.variable = outer
            return value
        if isinstance(node, ast.Attribute) and modules_of(node.value) and node.attr.lower() not in CONSTANTS:
            node = ast.copy_location(ast.Call(node, [], []), node)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and (node.args or node.keywords):
            rows = [LIBRARIES[module][node.func.id] for module in LAYERS if node.func.id in LIBRARIES[module]]
            if rows and not self._starts_with_input(node):
                return self._agreed(node, rows, node.args)
        return self._read(node)

    def _call(self, node: ast.Call) -> Expr:
        function = node.func
        if any(isinstance(arg, ast.Starred) for arg in node.args) or not all(k.arg for k in node.keywords):
            self._source.fail(node, "write out the arguments that * or ** stands for")
        if self._source.segment(function).endswith("ReduceLROnPlateau"):
            self._source.fail(node, NO_FORMULA)
        match function:
            case ast.Name(id="Sequential") | ast.Attribute(attr="Sequential") if not node.keywords:
                return self._composed(node)
            case ast.Name():
                return self._unprefixed(node, function.id)
            case ast.Attribute() if modules := modules_of(function.value):
                return self._prefixed(node, function, modules)
            case ast.Attribute():
                return self._method(node, function)
            case ast.Call() if len(node.args) == 1 and not node.keywords and self._constructs(function):
                self._check_in_place(node, function, node.args[0])
                return substitute(as_number(self._built(function)), {VARIABLE: self._number(node.args[0])})
        self._source.fail(node, "only a function's name can be called. Write a product with *")

    def _constructs(self, node: ast.Call) -> bool:
        return (getattr(node.func, "id", None) or getattr(node.func, "attr", "")) in CONSTRUCTORS

    def _composed(self, node: ast.Call) -> Expr:
        value = VARIABLE
        for layer in node.args[0].elts if node.args and isinstance(node.args[0], ast.List) else node.args:
            if not (isinstance(layer, ast.Call) and self._constructs(layer)):
                self._source.fail(layer, "this is not an activation layer. Leave it out")
            value = substitute(self._built(layer), {VARIABLE: value})
        return value

    def _unprefixed(self, node: ast.Call, typed: str) -> Expr:
        name = self._names.get(function_key(typed))
        if name is None:
            rows = [table[typed] for table in SCHEDULERS.values() if typed in table and self._schedule]
            if rows:
                return self._agreed(node, rows, node.args)
            known = [*self._names.values(), *(n for t in SCHEDULERS.values() for n in t if self._schedule)]
            self._source.fail(node, f"the function {typed!r} is not known. {suggestion(typed, known)}")
        if name == "gelu" and any(keyword.arg == "approximate" for keyword in node.keywords):
            flag = isinstance(getattr(node.keywords[0].value, "value", None), bool)
            row = LIBRARIES["jax.nn" if flag else "torch.nn.functional"][name]
            return self._agreed(node, [row], node.args)
        if self._schedule and name in catalogue.SCHEDULES:
            return self._named_schedule(node, catalogue.SCHEDULES[name])
        entry = catalogue.ACTIVATIONS.get(name) or catalogue.HELPERS.get(name)
        if entry is None or (name in UNARY and len(node.args) == 1 and not node.keywords):
            return self._builtin(node, name)
        return self._agreed(node, [replace(entry, signature=_with_options(entry))], node.args)

    def _named_schedule(self, node: ast.Call, entry: Definition) -> Expr:
        """`step(m, 0.1)` and `step(0.1)` both set the rate."""
        if entry.name == "power" and len(node.args) == 2 and not node.keywords:
            self._source.fail(
                node, f"this may be a**b, or the schedule {entry}. Write **, or name its settings"
            )
        if not self._starts_with_input(node):
            entry = replace(entry, signature=entry.signature.removeprefix("m, "))
        return self._agreed(node, [entry], node.args)

    def _prefixed(self, node: ast.Call, function: ast.Attribute, modules: list[str]) -> Expr:
        typed, prefix = function.attr, self._source.segment(function.value)
        tables = [LIBRARIES[module] for module in modules if module in LIBRARIES]
        rows = [table[typed] for table in tables if typed in table]
        rows = rows or [row for t in tables for name, row in t.items() if name.lower() == typed.lower()][:1]
        if typed == "Piecewise" and "sympy" in modules:
            return self._builtin(node, "piecewise")
        if typed in _KERAS_2 and prefix.lower().startswith(("tf.keras", "tensorflow.keras")):
            self._source.fail(node, f"{typed} changed between Keras 2 and 3. Write its formula")
        if not rows:
            advice = suggestion(typed, [name for table in tables for name in table]) if tables else ""
            if typed in ("max", "min", "amax", "amin"):
                advice = f"It reduces along an axis: the elementwise one is {typed[-3:]}imum"
            elif key_of(typed) in self._names:
                advice = f"Without the prefix, {typed} is backproof's own"
            self._source.fail(node, f"the function {prefix}.{typed} is not known. {advice}".strip())
        if not self._schedule and any(module in SCHEDULERS for module in modules):
            self._source.fail(
                node, "this is a schedule, and not an activation. Give it to `backproof schedule`"
            )
        if "torch" in modules:
            self._check_no_axis(node, typed, node.args)
        return self._agreed(node, rows, node.args)

    def _method(self, node: ast.Call, function: ast.Attribute) -> Expr:
        methods = LIBRARIES["torch.Tensor"]
        name = function.attr.lower().removesuffix("_")
        if name not in methods:
            self._source.fail(node, f"the method {function.attr!r} is not known. {suggestion(name, methods)}")
        args = [function.value, *node.args]
        self._check_no_axis(node, name, args)
        return self._agreed(node, [methods[name]], args)

    def _check_no_axis(self, node: ast.Call, name: str, args: Sequence[ast.expr]) -> None:
        """PyTorch's max compares with a tensor, but takes a whole number for an axis."""
        if name.lower() in ("max", "min"):
            plain = len(args) == 2 and not any(isinstance(part, ast.Call) for part in ast.walk(args[1]))
            axis = rational(self._number(args[1])) if plain else None
            if (axis is not None and axis.denominator == 1) or len(args) + len(node.keywords) < 2:
                self._source.fail(node, f"this reduces along an axis. Write {name}(a, b), with no prefix")

    def _check_in_place(self, whole: ast.Call, call: ast.Call, target: ast.expr) -> None:
        """An operation that overwrites the variable changes what the rest of the formula reads."""
        flags = [keyword.value for keyword in call.keywords if keyword.arg == "inplace"] + call.args[-1:]
        flagged = any(getattr(flag, "value", None) is True for flag in flags)
        if not (flagged or getattr(call.func, "attr", "").endswith("_")):
            return
        if isinstance(target, ast.Name) and self._read(target) is VARIABLE:
            uses = [part for part in ast.walk(self._source.tree) if getattr(part, "id", None) == target.id]
            if not {*uses} <= {*ast.walk(whole)}:
                self._source.fail(
                    whole, f"this overwrites {target.id}, which is used again. Do not work in place"
                )

    def _starts_with_input(self, node: ast.Call) -> bool:
        return (
            bool(node.args)
            and not isinstance(node.args[0], ast.Constant)
            and varies(self._read(node.args[0]))
        )

    def _agreed(self, node: ast.Call, rows: Sequence[Definition], args: Sequence[ast.expr]) -> Expr:
        """The meaning of a call. If it fits several libraries' definitions, they must agree on it."""
        meanings, problems = set(), []
        for row in rows:
            try:
                meanings.add(self._instance(node, row, args))
            except Misfit as misfit:
                problems.append(f"{misfit}. Write {row}")
        if not meanings:
            self._source.fail(node, problems[0])
        if len(meanings) > 1:
            self._source.fail(
                node, f"libraries disagree on {rows[0].name}. Write the library's name before it"
            )
        return meanings.pop()

    def _instance(self, node: ast.Call, row: Definition, args: Sequence[ast.expr]) -> Expr:
        """A function with no argument is applied to the variable, and reads its settings from --param."""
        others = catalogue.PARAMETER_ALIASES.get(row.name, {})
        aliases = {alias: name for alias, name in others.items() if alias not in row.defaults}
        keywords = {parameter_name(k.arg or ""): k.value for k in node.keywords}
        # `nn.ReLU(x)` is a slip for `nn.ReLU()(x)`, but `nn.ELU(a)` lacks the value of a.
        slip = row.input is None and "t" in row.mentioned and args and self._is_input(args[0])
        given = row.bind(args[1:] if slip else args, {aliases.get(k, k): v for k, v in keywords.items()})
        if row.input in given:
            self._check_in_place(node, node, given[row.input])
        if "dtype" in given and not _FLOATING.fullmatch(self._source.segment(given["dtype"])):
            raise Misfit("only a floating-point dtype can be read")
        for name, kind in (("inplace", bool), ("num_parameters", int)):
            if isinstance(option := given.get(name), ast.Constant) and not isinstance(option.value, kind):
                raise Misfit(f"{name} cannot be {option.value!r}")
        values = {name: self._argument(row, name, arg) for name, arg in given.items() if name not in HARMLESS}
        if not args:
            for key in sorted(self._parameters):
                settings = (name for name in row.defaults if parameter_name(name) == aliases.get(key, key))
                if (setting := next(settings, None)) and setting not in (*values, row.input):
                    values[setting] = self._parameter(node, key)
        if row.input and row.input not in given:
            values[row.input] = VARIABLE
        if "lr" in row.mentioned:
            values["lr"] = self._optimizer_rate(node, given.get("optimizer"))
        value = expand(row, values)
        return substitute(value, {VARIABLE: self._number(args[0])}) if slip else value

    def _is_input(self, node: ast.expr) -> bool:
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} - self._parameters.keys()
        return bool(names & {"t", "x", "z", "input", self._declared})

    def _argument(self, row: Definition, name: str, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=str() as word) if name == "activation":
                if word not in (named := LIBRARIES["keras.activations"]):
                    self._source.fail(
                        node, f"the activation {word!r} is not known. {suggestion(word, named)}"
                    )
                return expand(named[word], {"t": VARIABLE})
            case ast.Constant(value=bool() | str() | None as option):
                return option
            case ast.List() | ast.Tuple():
                return tuple(self._argument(row, name, item) for item in node.elts)
            case ast.Dict() if None not in node.keys:
                pairs = zip(node.keys, node.values, strict=True)
                return tuple(
                    tuple(self._argument(row, name, part) for part in pair if part) for pair in pairs
                )
        if name in _FUNCTIONS:
            return as_number(self._built(node))
        value = self._read(node)
        if row.input != "t" and name != row.input and varies(value):
            raise Misfit(f"{name} must be a number, and {self.variable} has no value (--param gives one)")
        return value

    def _optimizer_rate(self, node: ast.Call, optimizer: ast.expr | None) -> Expr:
        for keyword in optimizer.keywords if isinstance(optimizer, ast.Call) else ():
            if keyword.arg == "lr" and not varies(rate := self._number(keyword.value)):
                return rate
        key = next((key for key in ("lr", "rate", ANY_RATE) if key in self._parameters), None)
        if key is None:
            self._source.fail(
                node, "a scheduler scales its optimizer's rate. Give that with --param lr=VALUE"
            )
        return self._parameter(node, key)


def _with_options(entry: Definition) -> str:
    """A name may be imported from a library, and so be called with that library's options."""
    return f"{entry.signature}, *, inplace=False, dtype=None, device=None"
