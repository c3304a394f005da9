BEGIN TRANSACTION;
CREATE TABLE counts (
        namespace TEXT NOT NULL, key TEXT NOT NULL, name TEXT NOT NULL, count INTEGER NOT NULL,
        written REAL NOT NULL, UNIQUE (namespace, key, name));
INSERT INTO "counts" VALUES('default','proxy:1 ','served',7,1.79822864839837169648e+09);
CREATE TABLE records (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT, namespace TEXT NOT NULL, key TEXT NOT NULL,
        state TEXT NOT NULL, written REAL NOT NULL, record TEXT NOT NULL,
        UNIQUE (namespace, key));
INSERT INTO "records" VALUES(2,'default','proxy:1 ','disabled',1.7982286483979685307e+09,'{"last": {"endpoint": "proxy:1", "site": null, "old": "eligible", "new": "disabled", "cause": "auth", "phase": "tunnel", "evidence": "407", "pause": 60.0}, "level": 2.0, "left": 0.0, "generation": 2, "writer": "a", "exceeds_policy": false, "history": [[1798228648.3967505, {"endpoint": "proxy:1", "site": null, "old": "eligible", "new": "cooling", "cause": "auth", "phase": "tunnel", "evidence": "407", "pause": 60.0}], [1798228648.3979685, {"endpoint": "proxy:1", "site": null, "old": "eligible", "new": "disabled", "cause": "auth", "phase": "tunnel", "evidence": "407", "pause": 60.0}]], "written": 1798228648.3979685}');
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('records',2);
COMMIT;
PRAGMA application_id = 1349665647;
PRAGMA user_version = 1;
