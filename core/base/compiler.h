#pragma once

#include "arch/cpu.h"
