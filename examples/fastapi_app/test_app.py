import runpy
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from outlast.testing import Call

ALICE, BOB = {"Authorization": "Bearer alice-token"}, {"Authorization": "Bearer bob-token"}


@pytest.fixture
def client(tmp_path, monkeypatch, scripted_model):
    monkeypatch.setenv("OUTLAST_DATABASE", str(tmp_path / "turns.db"))
    example = runpy.run_path(str(Path(__file__).with_name("app.py")))
    scripted_model(example["agent"], [Call("add_todo", {"text": "Buy tea"}), "Noted."])
    with TestClient(example["app"]) as client:
        yield client


def test_the_agent_acts_for_the_user_who_is_signed_in(client):
    turn = client.post("/agents/v1/responses", json={"input": "Buy tea"}, headers=ALICE).json()
    assert turn["status"] == "completed"
    assert client.get("/todos", headers=ALICE).json() == ["Buy tea"]

    assert client.get("/todos", headers=BOB).json() == []
    assert client.get(f"/agents/v1/responses/{turn['id']}", headers=BOB).status_code == 404


def test_a_stranger_is_refused(client):
    assert client.post("/agents/v1/responses", json={"input": "Hi"}).status_code == 401
