-- A database as format 1 stored it. Never edit this: every later release must open it.
BEGIN TRANSACTION;
CREATE TABLE conversations (
    id TEXT NOT NULL PRIMARY KEY,
    owner TEXT NOT NULL,
    version INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    phase TEXT NOT NULL,
    head TEXT,
    named BOOLEAN NOT NULL,
    hidden BOOLEAN NOT NULL,
    stopping BOOLEAN NOT NULL,
    expired BOOLEAN NOT NULL DEFAULT FALSE,
    vacant BOOLEAN NOT NULL DEFAULT FALSE,
    record TEXT NOT NULL
);
INSERT INTO "conversations" VALUES('c','ann',2,1,'running','u',0,0,0,0,0,'{"id":"c","owner":"ann","created_at":1,"updated_at":1,"version":2,"head":"u","phase":"running","title":"Caf\u00e9 \u0000","metadata":{"order":"17"}}');
CREATE TABLE events (
    turn INTEGER NOT NULL,
    position INTEGER NOT NULL,
    token INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (turn, position)
);
INSERT INTO "events" VALUES(1,0,0,X'6F6E65');
INSERT INTO "events" VALUES(1,1,0,X'00FF');
INSERT INTO "events" VALUES(2,0,0,X'74776F');
CREATE TABLE facts (name TEXT NOT NULL PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "facts" VALUES('name','value');
CREATE TABLE jobs (
    id TEXT NOT NULL PRIMARY KEY,
    turn_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    tries INTEGER NOT NULL,
    due_at INTEGER NOT NULL DEFAULT 0,
    record TEXT NOT NULL
);
INSERT INTO "jobs" VALUES('j','t','shop',1,0,0,'{"id":"j","follow_up":{"kind":"hook"},"turn_id":"t","conversation_id":"c","agent":"shop","status":"failed","final":true,"created_at":1}');
CREATE TABLE keys (
    id TEXT NOT NULL PRIMARY KEY,
    created_at INTEGER NOT NULL,
    revoked_at INTEGER,
    record TEXT NOT NULL
);
INSERT INTO "keys" VALUES('k',1,NULL,'{"id":"k","digest":"d","caller":{"owner":"ann"},"created_at":1}');
CREATE TABLE outlast_migrations (format INTEGER PRIMARY KEY);
INSERT INTO "outlast_migrations" VALUES(1);
CREATE TABLE receipts (
    number INTEGER PRIMARY KEY,
    change_id TEXT NOT NULL UNIQUE,
    applied_at INTEGER NOT NULL
);
INSERT INTO "receipts" VALUES(1,'change-0',1000);
INSERT INTO "receipts" VALUES(2,'change-1',1000);
CREATE TABLE reservations (
    name TEXT NOT NULL PRIMARY KEY,
    turn_id TEXT NOT NULL,
    value TEXT NOT NULL
);
INSERT INTO "reservations" VALUES('key','u','digest');
CREATE TABLE turns (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    conversation_id TEXT NOT NULL,
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    format INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    parent_id TEXT,
    status TEXT NOT NULL,
    ended_at INTEGER,
    hidden BOOLEAN NOT NULL,
    erase_at INTEGER,
    fingerprint TEXT,
    token INTEGER NOT NULL DEFAULT 0,
    lease_until INTEGER NOT NULL DEFAULT 0,
    held_until INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "turns" VALUES(1,'t','c','ann','shop',1,1,NULL,'completed',10,0,NULL,NULL,0,0,0);
INSERT INTO "turns" VALUES(2,'u','c','ann','shop',1,1,'t','in_progress',NULL,0,NULL,'f',1,6000,0);
CREATE INDEX conversations_listed ON conversations (phase, updated_at, id) WHERE NOT hidden;
CREATE INDEX conversations_owned ON conversations (owner, phase, updated_at, id) WHERE NOT hidden;
CREATE INDEX conversations_head ON conversations (head) WHERE head IS NOT NULL;
CREATE INDEX conversations_aging ON conversations (updated_at)
    WHERE phase = 'idle' AND NOT hidden AND NOT expired;
CREATE INDEX conversations_vacant ON conversations (id) WHERE vacant;
CREATE INDEX turns_conversation ON turns (conversation_id, id);
CREATE INDEX turns_parent ON turns (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX turns_listed ON turns (status, id) WHERE NOT hidden AND agent <> '';
CREATE INDEX turns_owned ON turns (owner, status, id) WHERE NOT hidden AND agent <> '';
CREATE INDEX turns_queued ON turns (id) WHERE status = 'queued';
CREATE INDEX turns_in_progress ON turns (id) WHERE status = 'in_progress';
CREATE INDEX turns_undelivered ON turns (fingerprint, ended_at) WHERE fingerprint IS NOT NULL;
CREATE INDEX turns_erasable ON turns (max(erase_at, held_until), number DESC)
    WHERE erase_at IS NOT NULL AND ended_at IS NOT NULL;
CREATE INDEX reservations_turn ON reservations (turn_id);
CREATE INDEX jobs_turn ON jobs (turn_id);
CREATE INDEX jobs_due ON jobs (due_at);
COMMIT;
