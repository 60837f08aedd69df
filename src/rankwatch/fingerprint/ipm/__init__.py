"""Readers of what IPM writes: XML logs, and the text banner in a job's output.

What is taken:

- Calls: the MPI ones, MPI-IO included, summed over ranks. In XML they come from the outermost regions, because inner
  regions and the hash repeat them. A `taskcopy` counts as the rank that it refers to. In a banner they come from the
  first block, which is the whole job. Of several banners, the one with the most ranks times wall time is read, up to
  its first 1,000 lines or 128 KiB.
- Usage: total, least and most over ranks of wall, MPI, user and system time, GFLOP/s and memory. A quantity that some
  rank lacks is left out, and so is a GFLOP/s or memory of zero. So is either of those two when every task of a 2.x log
  has the same value, since that is rank 0's, repeated. 0.9x's operation count becomes a rate, and `PAPI_FP_OPS` is
  preferred to its `gflop`, which can come from another counter.
- The job: the executable's base name, user, account (the group in 0.9x), job id, host of the lowest rank, start and
  end. A banner has no user, account or job id, and its dates are read in the reader's time zone. Names are UTF-8.
- Never the command's arguments or the environment, in a result or in an error.

What damage does:

- Nothing: CRLF, a BOM, no closing tag, a header or closing tag mid-file, tasks out of order or repeated; raw `<`, `&`,
  quotes or control characters in free text; NULs between tasks or in a hash; a banner that is indented, coloured,
  labelled by the launcher, or lacks its last rule.
- `nan`, `inf` or a negative measurement is unknown, and as a call's time counts as 0.
- NULs or an unreadable number among a task's calls, or NULs before them, cost that task.
- A banner cut short gives its whole rows, marked as not whole. One cut just where a terse banner ends passes for terse.
- Free text ends at the first closing tag that ends a line, so an argument that holds `</cmdline>` and then a line
  break cannot be told from the real end.
"""
