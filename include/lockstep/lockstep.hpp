// All that the `lockstep` program can work out without a GPU. Link liblockstep-tools.so.
//
// Every class here is a *handle*: one pointer to a state that the library alone knows, so a built
// program keeps working as settings and columns are added. Copies are cheap. All functions may be
// called from any thread, any number of times. They print nothing, start no process, and read no
// variable of the environment but through Settings::from_environment().
//
// A mistake in the input throws std::invalid_argument. A failed proof or a stalled job throws
// std::runtime_error, with the diagnosis.
#pragma once

#include <lockstep/inputs.hpp>
#include <lockstep/options.hpp>
#include <lockstep/result.hpp>
#include <lockstep/tasks.hpp>
