#pragma once

#include "report/stacks.h"
