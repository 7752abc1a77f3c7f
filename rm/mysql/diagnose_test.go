package mysql

import "testing"

func TestWhichSemiSynchronousServersPass(t *testing.T) {
	for _, each := range []struct {
		version, status, clients, waitsForNone string
		ok                                     bool
	}{
		{"10.11.19-MariaDB-log", "ON", "1", "ON", true},
		{"10.11.19-MariaDB-log", "ON", "0", "ON", true}, // commits wait
		{"10.11.19-MariaDB-log", "OFF", "1", "ON", false},
		{"10.11.19-MariaDB-log", "ON", "1", "OFF", true},
		{"10.11.19-MariaDB-log", "ON", "0", "OFF", false},
		{"10.5.29-MariaDB", "ON", "1", "ON", false},
		{"10.6.18-MariaDB", "ON", "1", "ON", true},
		{"10.9.8-MariaDB", "ON", "1", "ON", false},
		{"10.11.6-MariaDB", "ON", "1", "ON", false},
		{"11.4.1-MariaDB", "ON", "1", "ON", false},
		{"11.8.2-MariaDB", "ON", "1", "ON", true},
		{"8.0.36", "ON", "1", "ON", true},
	} {
		finding := judgeReplication(map[string]string{"enabled": "ON", "version": each.version,
			"status": each.status, "clients": each.clients, "wait_no_replica": each.waitsForNone})
		if finding.GetOk() != each.ok {
			t.Errorf("%+v: %v", each, finding)
		}
	}
}
