# make demo     install, simulate a small study, run it, and say how near the truth the maps came
# make test     install, and run the tests          make verify   the long calibration runs
# make study    run your own study, as set below    make lint     ruff, mypy and the import order

PYTHON ?= python3
VENV ?= .venv
BSHA ?= $(VENV)/bin/bsha

# Your study. Set these on the command line, or in a file study.mk here.
-include study.mk
OUT ?= results
# Relations, one of: a PLINK prefix, which may hold {chr}; a GRM file; a table of families.
BFILE ?=
PFILE ?=
GRM ?=
FAMILIES ?=
# Voxels: aal90 or a label image, a mask, or both. LIKE is one of your images.
ATLAS ?= $(if $(MASK),,aal90)
MASK ?=
LIKE ?=
# Images, one of: a pattern with {id}; a table of IDs and paths.
PATTERN ?=
LIST ?=
COVARIATES ?=
# More flags go in GENOTYPES_FLAGS, ATLAS_FLAGS, PROJECT_FLAGS, SAMPLE_FLAGS and ESTIMATE_FLAGS.

.PHONY: demo test verify lint test-pandas-plink test-install reference study

demo: $(BSHA)
	$(BSHA) run configs/demo.toml

test: $(VENV)/.test
	$(VENV)/bin/pytest -n auto --maxprocesses 4 --dist worksteal

verify: $(VENV)/.test
	$(VENV)/bin/pytest -n auto -m verify -rP

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

reference: $(BSHA)
	$(VENV)/bin/python -m bsha_cli.cli.reference > docs/commands.md

# pandas-plink needs NumPy 1, so it gets an environment of its own.
test-pandas-plink:
	$(PYTHON) -m venv .venv-pandas-plink
	.venv-pandas-plink/bin/pip install --quiet --editable '.[pandas-plink]' pytest hypothesis
	.venv-pandas-plink/bin/python -c 'import pandas_plink'
	.venv-pandas-plink/bin/pytest tests/steps/test_genotypes.py

test-install:
	bash tests/install.sh $(PYTHON)

$(VENV)/bin/bsha: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/bin/bsha
	$(VENV)/bin/pip install --quiet --editable '.[$*]'
	touch $@

# A flag for each of some paths, quoted for the shell; and the files that a pattern stands for.
flag = $(foreach path,$(2),--$(1) '$(subst ','\'',$(path))')
files = $(wildcard $(subst {chr},*,$(subst {hemi},*,$(subst {id},*,$(1)))))
RELATIONS = $(OUT)/$(if $(FAMILIES),families,grm).h5

study: $(OUT)/maps/posterior/summary.json $(OUT)/maps/estimate/summary.json $(OUT)/report.html

$(OUT)/genotypes.h5: $(call files,$(foreach p,$(BFILE),$p.bed $p.bim $p.fam) $(foreach p,$(PFILE),$p.pgen $p.pvar $p.psam)) | $(BSHA)
	$(BSHA) genotypes $(call flag,bfile,$(BFILE)) $(call flag,pfile,$(PFILE)) $(GENOTYPES_FLAGS) -o $@

$(OUT)/grm.h5: $(or $(GRM),$(OUT)/genotypes.h5) | $(BSHA)
	$(BSHA) grm $(if $(GRM),--import) $< -o $@

$(OUT)/families.h5: $(FAMILIES) | $(BSHA)
	$(BSHA) families $< -o $@

$(OUT)/atlas.h5: $(filter-out aal90,$(ATLAS)) $(MASK) $(LIKE) | $(BSHA)
	$(BSHA) atlas $(call flag,atlas,$(ATLAS)) $(call flag,mask,$(MASK)) $(call flag,like,$(LIKE)) $(ATLAS_FLAGS) -o $@

$(OUT)/phenotypes.h5: $(OUT)/atlas.h5 $(LIST) $(call files,$(PATTERN))
	$(BSHA) phenotypes --atlas $< $(call flag,list,$(LIST)) $(call flag,pattern,$(PATTERN)) -o $@

$(OUT)/projected.h5: $(RELATIONS) $(OUT)/phenotypes.h5 $(COVARIATES)
	$(BSHA) project $(wordlist 1,2,$^) $(call flag,covariates,$(COVARIATES)) $(PROJECT_FLAGS) -o $@

$(OUT)/posterior.h5: $(OUT)/projected.h5
	$(BSHA) sample $< $(SAMPLE_FLAGS) -o $@

$(OUT)/estimate.h5: $(OUT)/projected.h5
	$(BSHA) estimate $< $(ESTIMATE_FLAGS) -o $@

$(OUT)/maps/%/summary.json: $(OUT)/%.h5
	$(BSHA) maps $< -o $(@D)

$(OUT)/report.html: $(OUT)/posterior.h5 $(OUT)/estimate.h5
	$(BSHA) report $^ -o $@
