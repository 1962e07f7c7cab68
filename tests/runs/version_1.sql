BEGIN TRANSACTION;
CREATE TABLE agentmw_aliases (
	id TEXT NOT NULL,
	run TEXT NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE agentmw_rewards (
	run TEXT NOT NULL,
	name TEXT NOT NULL,
	value DOUBLE NOT NULL,
	source TEXT,
	PRIMARY KEY (run, name)
);
INSERT INTO "agentmw_rewards" VALUES('first','reward',0.5,NULL);
CREATE TABLE agentmw_runs (
	seq INTEGER NOT NULL,
	id TEXT NOT NULL,
	thread TEXT,
	started_at DOUBLE NOT NULL,
	body TEXT NOT NULL,
	PRIMARY KEY (seq),
	UNIQUE (id)
);
INSERT INTO "agentmw_runs" VALUES(1,'first','t',1.0,'{"task":"task","seed":1,"meta":{}}');
CREATE TABLE agentmw_steps (
	seq INTEGER NOT NULL,
	run TEXT NOT NULL,
	id TEXT NOT NULL,
	parent TEXT,
	messages BLOB,
	tools BLOB,
	tokens BLOB,
	body TEXT NOT NULL,
	PRIMARY KEY (seq),
	UNIQUE (run, id)
);
INSERT INTO "agentmw_steps" VALUES(1,'first','0',NULL,X'53AA92BB4F5B0ACF0EFE61B130999FB9A9B1FFC3',X'561904490D36DB43DAAC6C841E5BF456B6C1086C',X'9DD50ADBD73BC58BB391EFCA85D1436FCC4C19CB','{"kind":"model","name":"m","input":{"messages":[],"tools":[]},"origin":"sampled","replied":true,"started_at":2.0,"tokens":[null,[0],[-0.5]]}');
INSERT INTO "agentmw_steps" VALUES(2,'first','1',NULL,X'53AA92BB2642E00558021BA5B14BD83F5F849D9A',X'561904490D36DB43DAAC6C841E5BF456B6C1086C',X'9045DF4C4A7849200E9C705D00BB8C67B163D354','{"kind":"model","name":"m","input":{"messages":[],"tools":[]},"origin":"sampled","replied":true,"started_at":2.0,"tokens":[null,[1],[-0.5]]}');
INSERT INTO "agentmw_steps" VALUES(3,'first','2','1',NULL,NULL,NULL,'{"kind":"tool","name":"look","input":{"z":1},"origin":"sampled","output":"seen","cost":[0.5,null,null,null],"started_at":2.0}');
CREATE TABLE agentmw_store (
	version INTEGER NOT NULL,
	epoch INTEGER NOT NULL,
	redaction_key BLOB NOT NULL
);
INSERT INTO "agentmw_store" VALUES(1,0,X'00');
CREATE TABLE agentmw_texts (
	"key" BLOB NOT NULL,
	parent BLOB,
	body TEXT NOT NULL,
	PRIMARY KEY ("key")
);
INSERT INTO "agentmw_texts" VALUES(X'0769017050C1AA9E4F1593979FD154DA70985475',X'EAD8AEA3151315BECD530B4C06C8F0AAEE81F73D','{"role":"user","content":"hello"}');
INSERT INTO "agentmw_texts" VALUES(X'4497D32C822AD4AE57132A3462F6A0630D5D4A78',NULL,'[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31,32,33,34,35,36,37,38,39,40,41,42,43,44,45,46,47,48,49,50,51,52,53,54,55,56,57,58,59,60,61,62,63,64,65,66,67,68,69,70,71,72,73,74,75,76,77,78,79,80,81,82,83,84,85,86,87,88,89,90,91,92,93,94,95,96,97,98,99,100,101,102,103,104,105,106,107,108,109,110,111,112,113,114,115,116,117,118,119,120,121,122,123,124,125,126,127]');
INSERT INTO "agentmw_texts" VALUES(X'53AA92BB2642E00558021BA5B14BD83F5F849D9A',X'53AA92BB49645FFACFE9C3FC960EB6E4271F6F3D','{"role":"assistant","content":"hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 hello 1 "}');
INSERT INTO "agentmw_texts" VALUES(X'53AA92BB49645FFACFE9C3FC960EB6E4271F6F3D',X'53AA92BB4F5B0ACF0EFE61B130999FB9A9B1FFC3','{"role":"user","content":"more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 more 0 "}');
INSERT INTO "agentmw_texts" VALUES(X'53AA92BB4F5B0ACF0EFE61B130999FB9A9B1FFC3',X'0769017050C1AA9E4F1593979FD154DA70985475','{"role":"assistant","content":"hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 hello 0 "}');
INSERT INTO "agentmw_texts" VALUES(X'561904490D36DB43DAAC6C841E5BF456B6C1086C',NULL,'{"type":"function","function":{"name":"look","parameters":{"z":1,"a":2}}}');
INSERT INTO "agentmw_texts" VALUES(X'9045DF4C4A7849200E9C705D00BB8C67B163D354',X'4497D32C822AD4AE57132A3462F6A0630D5D4A78','[128,129,130,131,132,133,134,135,136,137,138,139,140,141,142,143,144,145,146,147,148,149,150,151,152,153,154,155,156,157,158,159,160,161,162,163,164,165,166,167,168,169,170,171,172,173,174,175,176,177,178,179,180,181,182,183,184,185,186,187,188,189,190,191,192,193,194,195,196,197,198,199]');
INSERT INTO "agentmw_texts" VALUES(X'9DD50ADBD73BC58BB391EFCA85D1436FCC4C19CB',NULL,'[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31,32,33,34,35,36,37,38,39,40,41,42,43,44,45,46,47,48,49,50,51,52,53,54,55,56,57,58,59,60,61,62,63,64,65,66,67,68,69,70,71,72,73,74,75,76,77,78,79,80,81,82,83,84,85,86,87,88,89,90,91,92,93,94,95,96,97,98,99]');
INSERT INTO "agentmw_texts" VALUES(X'EAD8AEA3151315BECD530B4C06C8F0AAEE81F73D',NULL,'{"role":"system","content":"Shared policy."}');
CREATE INDEX ix_agentmw_runs_order ON agentmw_runs (started_at, seq);
CREATE INDEX ix_agentmw_runs_thread ON agentmw_runs (thread);
COMMIT;
