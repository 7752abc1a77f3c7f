package source

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Other outbox tools keep a row that they have sent, and mark it. These match the plain names of such columns.
var (
	flagName   = regexp.MustCompile(`^(?:is|was|date)?(?:processed|published|sent|delivered|dispatched|relayed|handled|completed|completion|deleted)(at|on|date|time)?(?:utc)?$`)
	statusName = regexp.MustCompile(`^(?:outbox|event|message|delivery|publish|processing)?(?:status|state)(?:name)?$`)
	number     = regexp.MustCompile(`-?\d+`)
)

const sentWords = "'processed', 'published', 'sent', 'delivered', 'dispatched', 'done', 'completed', 'success', 'succeeded'"

// mark is the condition under which a column says that its row was sent.
type mark struct {
	condition string
	// certain is false for a status that is a number, whose meanings only the application knows.
	certain bool
}

func markOf(c *column) mark {
	flag, status := flagName.FindStringSubmatch(plain(c.name)), statusName.MatchString(plain(c.name))
	startsUnset := slices.Contains([]string{"0", "'0'", "b'0'", "false"}, c.preset)
	switch {
	case status && c.class == integer:
		return mark{c.quoted + " <> " + cmp.Or(number.FindString(c.preset), "0"), false}
	case status && c.class == textual:
		return mark{fmt.Sprintf("lower(rtrim(concat(%s))) IN (%s)", c.quoted, sentWords), true}
	case flag == nil:
	case c.class == textual && flag[1] == "":
		return mark{fmt.Sprintf("lower(rtrim(concat(%s))) IN ('y', 'yes', 't', 'true', '1')", c.quoted), true}
	case !startsUnset && (c.preset != "" || !c.nullable && (flag[1] != "" || c.class == instant)):
		// Every row has it from the start, so it is part of the event.
	case c.class == boolean:
		return mark{c.quoted + " IS TRUE", true}
	case c.class == integer:
		return mark{c.quoted + " <> 0", true}
	case c.class == instant:
		return mark{c.quoted + " IS NOT NULL", true}
	}
	return mark{}
}

// objectToMarks keeps the rows that another tool has sent from being sent again, and from being deleted.
func (l *layout) objectToMarks() {
	table, archive := l.table.Quoted(), l.table.Sibling(l.table.Name+"_sent")
	for _, c := range l.columns {
		m := markOf(c)
		if m.condition == "" {
			continue
		}
		fix := strings.Join([]string{
			fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s AS SELECT * FROM %s WHERE false;", archive, table),
			fmt.Sprintf("INSERT INTO %s SELECT * FROM %s WHERE %s;", archive, table, m.condition),
			fmt.Sprintf("DELETE FROM %s WHERE %s;", table, m.condition),
		}, " ")
		detail := fmt.Sprintf("%s.%s marks rows as sent already (if it means something else, rename it)", l.table, c.name)
		l.objections = append(l.objections, objection{fault{"rows", detail, fix, m.certain}, m.condition})
	}
}
