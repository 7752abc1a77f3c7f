package mysql

import "testing"

func TestWhichGTIDsAServerHas(t *testing.T) {
	const a, b = "3e11fa47-71ca-11e1-9e33-c80aa9429562", "4f22fa47-71ca-11e1-9e33-c80aa9429562"
	for _, c := range []struct {
		applied, position string
		want              bool
	}{
		{"0-1-10,0-2-30", "0-1-10", true},
		{"0-1-10,0-2-30", "0-1-11", false}, // the number has been given out again
		{"0-2-30,0-1-7,0-1-10,", "0-1-9", true},
		{"0-1-10", "0-1-9,1-1-2", false},
		{"0-1-10", "", false},
		{"0-1-10", "0-1", false},
		{a + ":1-5:7,\n" + b + ":1-9", a + ":1-5", true},
		{a + ":1-5:7,\n" + b + ":1-9", a + ":1-7", false},
		{a + ":1-5:7", a + ":7", true},
		{a + ":1-5:batch:1-9", a + ":1-9", false},
		{a + ":1-5:batch:1-9", a + ":1-2:batch:3", true},
	} {
		applied, _ := parseGTIDs(c.applied)
		if position, whole := parseGTIDs(c.position); (whole && applied.include(position)) != c.want {
			t.Errorf("that %q includes %q should be %t", c.applied, c.position, c.want)
		}
	}
}
