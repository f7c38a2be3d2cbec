"""Each command in a line. They stand apart so that `bsha --help` imports nothing else."""

SUMMARIES = {
    "run": "Run the steps of a config whose inputs or settings changed.",
    "genotypes": "Check PLINK genotypes, and choose the people and SNPs.",
    "grm": "Compute or import the genetic relationship matrix.",
    "families": "Read a table of twins and their families.",
    "atlas": "Choose the voxels, their regions and their neighbours.",
    "phenotypes": "Gather the images, or a table of traits.",
    "project": "Match people, clean the data, and remove covariates.",
    "qc": "Write each scan's checks, and maps of the mean, SD and coverage.",
    "sample": "Bayesian sparse heritability analysis.",
    "estimate": "Estimate each voxel's h² by REML or another method.",
    "permute": "Permutation p-values, corrected for voxels, clusters and TFCE.",
    "compare": "Say which map predicts held-out data best.",
    "sensitivity": "Tabulate how selected voxels change with the priors.",
    "maps": "Write a result as images and tables.",
    "report": "Write results as one HTML page that works offline.",
    "simulate": "Write a study whose true map is known.",
    "merge": "Join the files that --part wrote.",
    "info": "Say what a bsha file holds.",
}
