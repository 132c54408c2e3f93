"""Selects the cells of the matrix, and starts one application for each client. LAKE_BIN names the binary."""

from contextlib import ExitStack
from functools import cache

import node_projects
import pytest
import summary
from cells import CLIENTS, cells, tuned_cells
from clients import Application
from steps import STEPS
from trials import Trials
from tuned_trials import TUNED_STEPS, TunedTrials, write_language_model

VERDICTS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--all-clients", action="store_true", help="run the whole matrix, and print it as Markdown")


def pytest_configure(config):
    config.stash[VERDICTS] = {}


def pytest_generate_tests(metafunc):
    if "client" in metafunc.fixturenames:
        everything = metafunc.config.getoption("--all-clients")
        clients = [client for client in CLIENTS if client.api == "LanceDb" and (everything or client.lance == (3, 0))]
        metafunc.parametrize("client", clients, ids=lambda client: client.name.replace(" ", "-"))
    if "node_client" in metafunc.fixturenames:
        metafunc.parametrize("node_client", list(node_projects.CLIENTS))
    if "cell" in metafunc.fixturenames:
        everything = metafunc.config.getoption("--all-clients")
        pairs = [
            pytest.param(cell, step, id=f"{cell}-{step.name}")
            for client in CLIENTS
            for step in STEPS.values()
            for cell in cells(client)
            if everything or step.name in cell.quick_steps
        ]
        metafunc.parametrize("cell, step", pairs)
    if "tuned_cell" in metafunc.fixturenames:
        everything = metafunc.config.getoption("--all-clients")
        pairs = [
            pytest.param(cell, step, id=f"{cell}-{step.name}")
            for client in CLIENTS
            for step in TUNED_STEPS
            for cell in tuned_cells(client)
            if everything or step.name in cell.quick_tuned_steps
        ]
        metafunc.parametrize("tuned_cell, step", pairs)


@pytest.fixture(scope="session")
def trials_of(request, tmp_path_factory):
    selected = [item.callspec.params for item in request.session.items if "cell" in item.fixturenames]
    with ExitStack() as applications:

        @cache
        def start(client):
            # The tests are in the order of their clients, so the last client's application is done.
            applications.close()
            wanted = [(test["cell"], test["step"]) for test in selected if test["cell"].client == client]
            app = applications.enter_context(Application(client.release))
            return Trials(app, tmp_path_factory.mktemp(client.name.replace(" ", "-")), wanted)

        yield start


@pytest.fixture
def trials(trials_of, cell):
    return trials_of(cell.client)


@pytest.fixture(scope="module")
def tuned_trials_of(request, tmp_path_factory):
    selected = [item.callspec.params for item in request.session.items if "tuned_cell" in item.fixturenames]
    with ExitStack() as applications, pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANCE_LANGUAGE_MODEL_HOME", str(write_language_model(tmp_path_factory.mktemp("models"))))
        newest = CLIENTS[-1].release
        with Application(newest) as inspector:

            @cache
            def start(client):
                applications.close()
                wanted = [
                    (test["tuned_cell"], test["step"]) for test in selected if test["tuned_cell"].client == client
                ]
                app = inspector if client.release == newest else applications.enter_context(Application(client.release))
                return TunedTrials(app, inspector, tmp_path_factory.mktemp(client.name.replace(" ", "-")), wanted)

            yield start


@pytest.fixture
def verdict():
    """A test adds to this list each way in which lake did less than the whole step."""
    return []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if "cell" in item.fixturenames and (report.when == "call" or report.failed):
        test = item.callspec.params
        verdict = item.funcargs["verdict"] if report.passed else [f"**{test['step'].name} fails**"]
        item.config.stash[VERDICTS][test["cell"], test["step"]] = verdict
    return report


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("--all-clients"):
        terminalreporter.write(f"\n{summary.markdown(config.stash[VERDICTS])}\n")
