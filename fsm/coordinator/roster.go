package coordinator

import (
	"fmt"

	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/fsm"
)

func (s *State) found(charter *wire.Charter) { s.charter = charter }

func (s *State) reshape(command *wire.Reshape) (*wire.Result, error) {
	return nil, fmt.Errorf("the change %T of the roster is %w", command.GetKind(), fsm.ErrUnreadable)
}
