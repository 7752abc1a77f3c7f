package backup

import (
	"io"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/cluster/replica"
)

// Rewrite writes a backup with this one's header and other snapshots. The benchmarks make a large state that way.
func (f *File) Rewrite(to io.Writer, snapshots replica.Seed) error {
	w := newWriter(func(piece *api.BackupPiece) error {
		_, err := to.Write(append(piece.GetData(), piece.GetChecksum()...))
		return err
	})
	if err := w.begin(f.Level, f.BackupHeader); err != nil {
		return err
	}
	for _, group := range Groups(f.GetClusterConfig()) {
		if err := snapshots(group, pieceWriter{w}); err != nil {
			return err
		}
		if err := w.piece(group, nil); err != nil {
			return err
		}
	}
	return w.end()
}

type pieceWriter struct{ to *writer }

func (p pieceWriter) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, PieceBytes) {
		if err := p.to.piece("", piece); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}
