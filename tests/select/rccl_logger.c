/* The part of RCCL from which the tuner plugin learns how log levels are numbered. */
#pragma GCC visibility push(default)

int version_reported;
int level_logged;

int ncclGetVersion(int* version) {
  *version = version_reported;
  return 0;
}

int ncclAllToAllv(void) { return 0; }

void log_line(int level, ...) { level_logged = level; }
